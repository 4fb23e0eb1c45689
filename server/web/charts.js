// Charts in SVG, drawn at the width that they are shown, so that their text keeps its size.
import { figure, svg } from "./dom.js";

const LEFT = 52, RIGHT = 16, TOP = 10;
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const smallest = (values) => values.reduce((a, b) => Math.min(a, b));
const text = (x, y, anchor, words, more = {}) => svg("text", { x, y, "text-anchor": anchor, ...more }, words);

/** Calls `draw` whenever the width of `box` changes. */
export function keepDrawn(box, draw) {
  let width = 0;
  new ResizeObserver(() => {
    if (box.clientWidth && box.clientWidth !== width) requestAnimationFrame(draw);
    width = box.clientWidth;
  }).observe(box);
}

/** Between round numbers that hold `values`, onto the pixels `from` to `to`. */
function axis(values, from, to) {
  const least = smallest(values), most = largest(values), span = most - least || most || 1;
  const power = 10 ** Math.floor(Math.log10(span / 4));
  const step = [1, 2, 5, 10].map((n) => n * power).find((each) => each * 5 >= span);
  const first = Math.floor(least / step), steps = Math.max(Math.ceil(most / step) - first, 1);
  const ticks = Array.from({ length: steps + 1 }, (_, n) => (first + n) * step);
  return { ticks, at: (value) => from + ((to - from) * (value - ticks[0])) / (steps * step) };
}

/** The same between powers of ten, for positive values. What is less lies on the axis. */
function logAxis(values, from, to) {
  const first = Math.floor(Math.log10(smallest(values))), steps = Math.ceil(Math.log10(largest(values))) - first;
  const stride = Math.ceil(steps / 6), count = Math.ceil(steps / stride);
  const ticks = Array.from({ length: count + 1 }, (_, n) => 10 ** (first + n * stride));
  const powers = (value) => Math.log10(Math.max(value, ticks[0])) - first;
  return { ticks, at: (value) => from + ((to - from) * powers(value)) / (count * stride) };
}

function frame(box, height, y, unit) {
  const width = box.clientWidth;
  const chart = svg("svg", { viewBox: `0 0 ${width} ${height}`, height, "aria-hidden": true });
  for (const tick of y.ticks)
    chart.append(
      svg("line", { x1: LEFT, x2: width - RIGHT, y1: y.at(tick), y2: y.at(tick) }),
      text(LEFT - 6, y.at(tick) + 4, "end", figure(tick, unit)));
  box.replaceChildren(chart);
  return chart;
}

/**
 * A bar for each value; where they would be under three pixels apart, for the largest of each run.
 * Gives `mark(index)`, and calls `onPoint(index)` for the bar under the pointer. `nouns` says what
 * the values are of, and `title` what the chart shows.
 */
export function drawBars(box, values, { unit, nouns, title }, onPoint) {
  const floor = 150, width = Math.max(box.clientWidth - LEFT - RIGHT, 3);
  const y = axis([0, ...values], floor, TOP), chart = frame(box, floor + 22, y, unit);
  const run = Math.ceil(values.length / (width / 3)), peaks = [];
  values.forEach((value, index) => {
    const bar = Math.floor(index / run);
    if (!(values[peaks[bar]] >= value)) peaks[bar] = index;
  });
  const pitch = width / peaks.length, thickness = Math.min(pitch * 0.75, 48);
  const shape = (index) => {
    const height = Math.max(floor - y.at(values[index]), 1);
    const x = LEFT + pitch * (Math.floor(index / run) + 0.5) - thickness / 2;
    return { x, y: floor - height, width: thickness, height };
  };
  const caption = run > 1 ? `Each bar is the worst of ${run} ${nouns}` : title;
  let marked = svg("rect", {});
  chart.append(...peaks.map((index) => svg("rect", { class: "bar", ...shape(index) })), marked,
    text(LEFT + width / 2, floor + 16, "middle", caption));
  chart.onpointermove = chart.onpointerdown = ({ clientX }) => {
    const index = peaks[Math.floor((clientX - chart.getBoundingClientRect().x - LEFT) / pitch)];
    if (index !== undefined) onPoint(index);
  };
  return (index) => marked.replaceWith((marked = svg("rect", { class: "mark", ...shape(index) })));
}

/** Has the keys of a slider call `move(steps)`. */
export function moveByKeys(box, move) {
  box.onkeydown = (event) => {
    const steps = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -20, PageUp: 20,
      Home: -Infinity, End: Infinity }[event.key];
    if (!steps) return;
    event.preventDefault();
    move(steps);
  };
}

const overlap = (a, b) =>
  a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;

// Where a point's name may go: the anchor, and how far right and down.
const PLACES = [4, -8, 16, -20, 28, -32].flatMap((down) => [["start", 10, down], ["end", -10, down]]);

/**
 * Each point has a `name`, an `x`, a `y` and the `error` of that. A name goes to the first place
 * that is free. Values of `y` that span more than a power of ten get a logarithmic scale.
 */
export function drawPoints(box, points, xTitle, yTitle) {
  const floor = 190, right = box.clientWidth - RIGHT;
  const xs = points.map((point) => point.x), ys = points.map((point) => point.y);
  const tops = points.map((point) => point.y + point.error);
  const isLogarithmic = smallest(ys) > 0 && largest(ys) > 10 * smallest(ys);
  // The margin keeps points off the edges, and three digits enough to tell the ticks apart.
  const margin = Math.max(largest(xs) - smallest(xs), largest(xs)) / 25;
  const x = axis([Math.max(smallest(xs) - margin, 0), largest(xs) + margin], LEFT, right);
  const y = isLogarithmic ? logAxis([...ys, ...tops], floor, TOP + 18) : axis([0, ...tops], floor, TOP + 18);
  const chart = frame(box, floor + 36, y, "");
  const dots = points.map((point) => svg("circle", { cx: x.at(point.x), cy: y.at(point.y), r: 3.5 }));
  const bars = points.filter(({ error }) => error).map((point) => {
    const [low, high] = [Math.max(point.y - point.error, 0), point.y + point.error].map(y.at);
    return svg("path", { class: "error", d: `M${x.at(point.x) - 6},${low}h12m-6,0V${high}m-6,0h12` });
  });
  chart.append(...x.ticks.map((tick) => text(x.at(tick), floor + 16, "middle", figure(tick))),
    text((LEFT + right) / 2, floor + 32, "middle", xTitle),
    text(0, TOP + 2, "start", yTitle + (isLogarithmic ? ", on a log scale" : "")), ...bars, ...dots);
  const taken = [...dots, ...bars].map((shape) => shape.getBBox());
  for (const point of points)
    for (const [anchor, across, down] of PLACES) {
      const name = text(x.at(point.x) + across, y.at(point.y) + down, anchor, point.name, { class: "name" });
      const room = chart.appendChild(name).getBBox();
      const fits = room.x >= LEFT && room.x + room.width <= right + RIGHT && room.y + room.height <= floor + 4;
      if (fits && !taken.some((other) => overlap(room, other))) {
        taken.push(room);
        break;
      }
      name.remove();
    }
}
