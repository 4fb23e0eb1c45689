// A finished job: its figures, its warnings, and the error of each tensor.
import { download } from "./api.js";
import { drawBars, keepDrawn, moveByKeys } from "./charts.js";
import { $, action, count, figure, html, said, size, table, terms } from "./dom.js";
import { canSave, membersOf, nameOf, save } from "./members.js";
import { showQuality } from "./quality.js";

const MOST_ROWS = 200;

const MEASURES = {
  "Relative error": { unit: "%", of: ({ sqnr_db: db }) => (db === null ? 0 : 100 * 10 ** (-db / 20)) },
  "RMSE": { unit: "", of: ({ rmse }) => rmse },
  "Largest error": { unit: "", of: ({ max_error }) => max_error },
};

const inputBytes = ({ job, tensors }) =>
  (job.family ? tensors.reduce((sum, tensor) => sum + tensor.original_bytes, 0) : job.original_bytes);

const FIGURES = {
  "Size": ({ bytes }) => size(bytes),
  "Input": (each) => size(inputBytes(each)),
  "Compression": (each) => figure(inputBytes(each) / each.size_bytes, "×"),
  "Bits per weight": ({ bits_per_weight: bits }) => figure(bits),
  "RMSE": ({ rmse }) => figure(rmse),
};

let members = [], member, measured = [], current = 0, mark;

const measure = () => MEASURES[$("measure").value];
const isMeasured = ({ scheme, stats }) => stats && scheme !== "keep";
const errorOf = (tensor) => (isMeasured(tensor) ? measure().of(tensor.stats) : null);
const errorText = (tensor) => figure(errorOf(tensor), measure().unit);

function point(index) {
  current = Math.max(0, Math.min(index, measured.length - 1));
  const tensor = measured[current];
  const words = `${tensor.name}: ${errorText(tensor)} as ${tensor.scheme}`;
  $("readout").textContent = words;
  Object.assign($("error-chart"),
    { ariaValueMax: measured.length, ariaValueNow: current + 1, ariaValueText: words });
  mark(current);
}

function drawChart() {
  if (!measured.length) return;
  const labels = { unit: measure().unit, nouns: "tensors", title: "Quantized tensors, in the model's order" };
  mark = drawBars($("error-chart"), measured.map(errorOf), labels, point);
  point(current);
}

function showTensors() {
  const wanted = $("filter").value.trim().toLowerCase();
  const rows = member.tensors.filter(({ name }) => name.toLowerCase().includes(wanted));
  rows.sort((a, b) => (errorOf(b) ?? -1) - (errorOf(a) ?? -1));
  $("tensors").replaceChildren(table({
    "Name": ({ name }) => name,
    "Shape": ({ shape }) => shape.join(" × "),
    "Scheme": ({ scheme }) => scheme,
    "Size": ({ size_bytes }) => size(size_bytes),
    [$("measure").value]: errorText,
    "SQNR": ({ stats }) => figure(stats?.sqnr_db, " dB"),
  }, rows.slice(0, MOST_ROWS)));
  $("tensor-count").textContent =
    (rows.length > MOST_ROWS ? `The first ${MOST_ROWS} of ` : "") + count(rows.length, "tensor");
}

function showErrors() {
  current = measured.reduce((worst, tensor, index) => (errorOf(tensor) > errorOf(measured[worst]) ? index : worst), 0);
  drawChart();
  showTensors();
}

/** Warnings of one kind share a line and count as one, so that they cannot bury a rare one. */
function showWarnings(groups = []) {
  $("warnings").hidden = !groups.length;
  $("warnings").open = groups.length <= 3;
  $("warning-count").textContent = `${count(groups.length, "kind")} of warning`;
  $("warning-list").replaceChildren();
  for (const group of groups) {
    const unnamed = group.tensors.length && group.count - group.tensors.length;
    const where = html("p", { class: "quiet" }, group.tensors.join(", "), unnamed ? ` and ${unnamed} more` : "");
    $("warning-list").append(html("li", {}, html("p", {}, ...said(group)), where));
  }
}

function showMember(index) {
  member = members[index];
  measured = member.tensors.filter(isMeasured);
  $("member").value = index;
  $("figures").replaceChildren(...terms(FIGURES, member));
  showQuality(member.quality);
  $("errors").hidden = !measured.length;
  $("tensor-table").hidden = !member.tensors.length;
  showWarnings(member.warning_groups);
  showErrors();
}

function showNote(id, words) {
  $(id).hidden = !words;
  $(id).textContent = words ?? "";
}

/** Takes one that succeeded, with its tensors, and which member of its family to show. */
export function showResult(job, index) {
  members = membersOf(job);
  $("result").hidden = false;
  $("result-title").textContent = nameOf(job);
  $("download").hidden = $("download-member").hidden = !canSave(members[0]);
  $("download").textContent = job.family ? "Download all" : "Download";
  $("download").title = job.result?.filename ?? "";
  $("family").hidden = !job.family;
  $("member").replaceChildren(...members.map(({ name }, place) => new Option(name, place)));
  showNote("published", job.result?.destination && `Published to ${job.result.destination}`);
  const tried = job.search?.map(({ bytes, kl_divergence: kl }) => `${size(bytes)} lost ${figure(kl)}`);
  showNote("search", tried && `The search for a KL divergence within ${job.options.target_kl}: ${tried.join(", ")}`);
  showMember(index);
}

export function hideResult(id = member?.job.id) {
  if (id === member?.job.id) $("result").hidden = true;
}

$("measure").append(...Object.keys(MEASURES).map((name) => new Option(name)));
$("measure").onchange = showErrors;
$("filter").oninput = showTensors;
$("download").onclick = action(() => download(member.job.id));
$("download-member").onclick = action(() => save(member));
$("member").onchange = () => showMember($("member").selectedIndex);
moveByKeys($("error-chart"), (steps) => point(current + steps));
keepDrawn($("error-chart"), drawChart);
