// The job list, a page at a time. It refreshes itself while it shows an unfinished job.
import { call, isFinished } from "./api.js";
import { compareWith, forgetJob, noteJobs } from "./compare.js";
import { hideCommand, showCommand } from "./curl.js";
import { $, action, html, plainButton, size, table } from "./dom.js";
import { nameOf, schemeOf } from "./members.js";
import { hideResult, showResult } from "./result.js";

const PAGE = 8, REFRESH_MILLISECONDS = 1500;
const TIME = { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" };

/** By job id, for those that this page has sent. */
export const ordersSent = new Map();
/** Of each page down to the one that is shown. */
const cursors = [""];
let timer, latest, shown;

/** Takes one that succeeded, and which member of its family to show. */
export function showJob(job, index = 0) {
  showResult(job, index);
  compareWith(job, openJob);
}

const openJob = (id, index) => action(async () => {
  const job = await call(`jobs/${id}`);
  if (job.status !== "succeeded") throw job.error;
  showJob(job, index);
  if (ordersSent.has(id)) showCommand(ordersSent.get(id));
  else hideCommand();
  $("result-title").focus();
});

const removeJob = (job) => action(async () => {
  if (isFinished(job) && !confirm("Remove this job and its result from the server?")) return;
  await call(`jobs/${job.id}`, "DELETE");
  hideResult(job.id);
  forgetJob(job.id);
  await refreshJobs();
});

function buttons(job) {
  const button = (text, work) =>
    plainButton(text, `${text} job ${job.id.slice(0, 8)}`, work, { id: `${text}-${job.id}` });
  return html("span", {},
    ["succeeded", "failed"].includes(job.status) ? button("Show", openJob(job.id)) : "",
    " ", button(isFinished(job) ? "Remove" : "Cancel", removeJob(job)));
}

function status({ status, progress: { done_bytes: done, total_bytes: total } }) {
  const share = status === "running" && total ? ` ${Math.floor((100 * done) / total)}%` : "";
  return html("span", { class: status }, status + share);
}

const COLUMNS = {
  "Name": nameOf,
  "Scheme": (job) => schemeOf(job).replaceAll(",", ", "),
  "Status": status,
  "Size": (job) => size(job.result?.bytes ?? job.size_bytes),
  "Created": (job) => new Date(job.created_at).toLocaleString([], TIME),
  "Actions": buttons,
};

function show({ jobs, next_cursor: next }) {
  noteJobs(jobs);
  const focused = document.activeElement;
  $("jobs").replaceChildren(jobs.length ? table(COLUMNS, jobs) : html("p", { class: "quiet" }, "No jobs yet."));
  $("newer").hidden = cursors.length === 1;
  $("older").hidden = !next;
  if (!focused.isConnected || focused.hidden) ($(focused.id)?.offsetParent ? $(focused.id) : $("jobs-title")).focus();
}

export async function refreshJobs() {
  const request = (latest = call(`jobs?limit=${PAGE}&cursor=${cursors.at(-1)}`));
  const page = await request;
  if (request !== latest) return;
  if (!page.jobs.length && cursors.length > 1) return turn(() => cursors.pop());
  if (JSON.stringify(page) !== JSON.stringify(shown)) show((shown = page));
  clearTimeout(timer);
  if (!page.jobs.every(isFinished)) timer = setTimeout(keepRefreshing, REFRESH_MILLISECONDS);
}

/** For when nobody asked: a server that is restarting is no news. */
export const keepRefreshing = () => refreshJobs().catch(() => {
  clearTimeout(timer);
  timer = setTimeout(keepRefreshing, 4 * REFRESH_MILLISECONDS);
});

function turn(move) {
  move();
  return refreshJobs();
}

$("refresh").onclick = action(refreshJobs);
$("older").onclick = action(() => turn(() => cursors.push(shown.next_cursor)));
$("newer").onclick = action(() => turn(() => cursors.length > 1 && cursors.pop()));
