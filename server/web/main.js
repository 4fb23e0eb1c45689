// The key, and a run: a job for the chosen scheme, and then one for each that it is compared with.
import { call, follow, key, submit } from "./api.js";
import { addPoint, compareOn } from "./compare.js";
import { showCommand } from "./curl.js";
import { $, action, report, size } from "./dom.js";
import { input } from "./input.js";
import { keepRefreshing, openJob, ordersSent, refreshJobs } from "./jobs.js";
import { generalOptions, nameOf, offerSchemes, orders } from "./options.js";
import { hideResult, showResult } from "./result.js";

const STAGES = { queued: "Waiting for a worker", running: "Quantizing", download: "Fetching the reference" };

const PHASES = { measuring: "Measuring what each matrix needs", calibrating: "Running the text",
  rounding: "Rounding", evaluating: "Measuring the loss" };

/** While a model runs, the bytes only stand for shares of the work. */
function placeOf({ layer, layers, seconds_left: seconds }) {
  const left = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  return (layer < layers ? `Layer ${layer + 1} of ${layers}` : "The output layer") + (seconds ? `, about ${left} left` : "");
}

/** Screen readers speak each change. */
function say(words) {
  if ($("status").textContent !== words) $("status").textContent = words;
}

function showProgress(words, done, total) {
  say(words);
  $("amount").textContent = total ? `${size(done)} of ${size(total)}` : "";
  if (total) $("progress").value = done / total;
  else $("progress").removeAttribute("value");
}

function showRunning(isRunning) {
  const [hidden, shown] = isRunning ? ["run", "cancel"] : ["cancel", "run"];
  const hadFocus = document.activeElement === $(hidden);
  $("run").hidden = $("run").disabled = isRunning;
  $("running").hidden = !isRunning;
  if (hadFocus) $(shown).focus({ preventScroll: true });
  onbeforeunload = isRunning ? (event) => event.preventDefault() : null;
}

/** The job once it has succeeded, or null if it was cancelled. */
async function runJob(order, title, signal) {
  const sending = `${order.uploads.length ? "Uploading" : "Sending"}: ${title}`;
  showProgress(sending);
  const started = await submit(order, signal, (done, total) => showProgress(sending, done, total));
  if (!started) return null;
  ordersSent.set(started.id, order);
  keepRefreshing();
  const cancel = () => call(`jobs/${started.id}`, "DELETE").catch(report);
  if (signal.aborted) return cancel().then(() => null);
  signal.onabort = cancel;
  const job = await follow(started.id, ({ status, progress }) => {
    const stage = STAGES[progress.transfer] ?? STAGES[status];
    if (stage) showProgress(`${PHASES[progress.phase] ?? stage}: ${title}`, progress.done_bytes, progress.total_bytes);
    if (progress.phase) $("amount").textContent = placeOf(progress);
  }).finally(() => (signal.onabort = null));
  if (job.status === "failed") throw job.error;
  return job.status === "succeeded" ? job : null;
}

async function run(given, all, signal) {
  let failures = 0;
  for (const [place, own] of all.entries()) {
    const name = nameOf(own);
    const order = { options: { ...given.options, ...own.options }, uploads: [...given.uploads, ...own.uploads] };
    if (!place) showCommand(order);
    try {
      const job = await runJob(order, all.length > 1 ? `${name} (${place + 1} of ${all.length})` : name, signal);
      if (!job || signal.aborted) return "Cancelled.";
      if (!place) showResult(job);
      addPoint(name, job, openJob(job.id));
    } catch (problem) {
      if (signal.aborted) return "Cancelled.";
      report(problem, place ? `${name}: ` : "");
      if (!place) return "Failed.";
      failures++;
    }
  }
  return failures ? `Done, but ${failures} of ${all.length} failed.` : "Done.";
}

async function start() {
  try {
    offerSchemes(await call("schemes"), await call("options"));
  } catch (problem) {
    if (problem.code !== "unauthorized") throw problem;
    $("key-problem").textContent = key.get() ? problem.detail : "";
    key.forget();
    $("unlock").hidden = false;
    return $("key").select();
  }
  const hadFocus = !$("unlock").hidden;
  $("key").value = "";
  $("unlock").hidden = true;
  $("app").hidden = false;
  $("forget").hidden = !key.get();
  if (hadFocus) $("pick-files").focus();
  const [{ version, isa }] = await Promise.all([call("healthz"), refreshJobs()]);
  $("version").textContent = `${version} · ${isa}`;
}

$("order").onsubmit = action(async (event) => {
  event.preventDefault();
  const given = input(), all = orders(), stop = new AbortController();
  $("cancel").onclick = () => stop.abort();
  hideResult();
  compareOn(given, generalOptions());
  showRunning(true);
  say(await run(given, all, stop.signal));
  showRunning(false);
  keepRefreshing();
});

$("unlock").onsubmit = action((event) => {
  event.preventDefault();
  key.set($("key").value.trim());
  return start();
});

$("forget").onclick = () => {
  key.forget();
  location.reload();
};

action(start)();
