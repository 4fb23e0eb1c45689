// Size against error, for the runs that have had the same input.
import { drawPoints, keepDrawn } from "./charts.js";
import { $, figure, plainButton, size, table } from "./dom.js";
import { rmseOf } from "./result.js";

const points = new Map();
let subject;

function draw() {
  drawPoints($("size-chart"), [...points.values()], "Bits per weight", "RMSE");
}

function show() {
  $("comparison").hidden = points.size < 2;
  if (points.size < 2) return;
  $("compared").replaceChildren(table({
    "Scheme": ({ name, open }) => plainButton(name, `Show ${name}`, open),
    "Size": ({ bytes }) => size(bytes),
    "Bits": ({ x }) => figure(x),
    "RMSE": ({ y }) => figure(y),
  }, [...points.values()].sort((a, b) => a.x - b.x)));
  draw();
}

/** Starts anew, unless the input and the general options are those of the last run. */
export function compareOn({ options, uploads }, general) {
  const files = uploads.map(({ path, file }) => [path, file.size, file.lastModified]);
  const next = JSON.stringify([options, files, general]);
  if (next !== subject) points.clear();
  subject = next;
  show();
}

export function addPoint(name, job, open) {
  const point = { name, open, bytes: job.size_bytes, x: job.bits_per_weight, y: rmseOf(job) };
  if (Number.isFinite(point.x) && Number.isFinite(point.y)) points.set(name, point);
  show();
}

keepDrawn($("size-chart"), draw);
