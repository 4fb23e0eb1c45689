// A finished job: its figures, its warnings, and the error of each tensor.
import { download } from "./api.js";
import { drawBars, keepDrawn, moveByKeys } from "./charts.js";
import { $, action, count, figure, html, said, size, table, terms } from "./dom.js";
import { showQuality } from "./quality.js";

const MOST_ROWS = 200;

const MEASURES = {
  "Relative error": { unit: "%", of: ({ sqnr_db: db }) => (db === null ? 0 : 100 * 10 ** (-db / 20)) },
  "RMSE": { unit: "", of: ({ rmse }) => rmse },
  "Largest error": { unit: "", of: ({ max_error }) => max_error },
};

/** Over all values; those that were kept have no error. NaN if the job did not measure it. */
export function rmseOf({ tensors, numel }) {
  const squares = ({ scheme, stats, numel }) => (scheme === "keep" ? 0 : numel * (stats?.rmse ?? NaN) ** 2);
  return Math.sqrt(tensors.reduce((sum, tensor) => sum + squares(tensor), 0) / numel);
}

const FIGURES = {
  "Size": (job) => size(job.size_bytes),
  "Input": (job) => size(job.original_bytes),
  "Compression": (job) => figure(job.compression_ratio_vs_input, "×"),
  "Bits per weight": (job) => figure(job.bits_per_weight),
  "RMSE": (job) => figure(rmseOf(job)),
};

let job, measured = [], current = 0, mark;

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
  const rows = job.tensors.filter(({ name }) => name.toLowerCase().includes(wanted));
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

/** Warnings of one kind share a line, so that they cannot bury a rare one. */
function showWarnings(job) {
  const groups = job.warning_groups;
  $("warnings").hidden = !groups.length;
  $("warnings").open = groups.length <= 3;
  $("warning-count").textContent = count(job.warnings.length, "warning");
  $("warning-list").replaceChildren();
  for (const group of groups) {
    const unnamed = group.tensors.length && group.count - group.tensors.length;
    const where = html("p", { class: "quiet" }, group.tensors.join(", "), unnamed ? ` and ${unnamed} more` : "");
    $("warning-list").append(html("li", {}, html("p", {}, ...said(group)), where));
  }
}

/** Takes one that succeeded, with its tensors. */
export function showResult(succeeded) {
  job = succeeded;
  measured = job.tensors.filter(isMeasured);
  const scheme = job.options.scheme ?? job.operation;
  $("result").hidden = false;
  $("result-title").textContent = `Result: ${scheme}, ${count(job.tensors.length, "tensor")}`;
  $("download").hidden = !job.result?.url;
  $("download").textContent = `Download ${job.result?.format}`;
  $("figures").replaceChildren(...terms(FIGURES, job));
  showQuality(job.quality);
  $("errors").hidden = !measured.length;
  showWarnings(job);
  showErrors();
}

export function hideResult(id = job?.id) {
  if (id === job?.id) $("result").hidden = true;
}

$("measure").append(...Object.keys(MEASURES).map((name) => new Option(name)));
$("measure").onchange = showErrors;
$("filter").oninput = showTensors;
$("download").onclick = action(() => download(job.id));
moveByKeys($("error-chart"), (steps) => point(current + steps));
keepDrawn($("error-chart"), drawChart);
