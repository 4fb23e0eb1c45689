// Elements, and figures as text. A string only ever becomes a text node.

export const $ = (id) => document.getElementById(id);

/** An attribute that is a function listens for the event of its name. */
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

export const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const plainButton = (text, label, click, more = {}) =>
  html("button", { type: "button", class: "plain", "aria-label": label, click, ...more }, text);

/** `columns` maps each heading to a function of an item. */
export function table(columns, items) {
  const row = (tag, cells) => html("tr", {}, ...cells.map((cell) => html(tag, {}, cell)));
  const cells = (item) => Object.values(columns).map((cell) => cell(item));
  return html("table", {},
    html("thead", {}, row("th", Object.keys(columns))),
    html("tbody", {}, ...items.map((item) => row("td", cells(item)))));
}

/** For a `dl`. `figures` maps each name to a function of the item. */
export const terms = (figures, item) => Object.entries(figures).map(([name, of]) =>
  html("div", {}, html("dt", {}, name), html("dd", {}, of(item))));

export function figure(value, unit = "") {
  if (!Number.isFinite(value)) return "–";
  const rounded = Number(value.toPrecision(3));
  const isLong = rounded && (Math.abs(rounded) < 1e-4 || Math.abs(rounded) >= 1e6);
  return (isLong ? rounded.toExponential() : rounded) + unit;
}

/** The bytes in the unit that suits this size, and its name. */
export function unitOf(bytes) {
  const units = [" B", " kB", " MB", " GB", " TB"];
  const step = units.findLastIndex((_, power) => !power || bytes >= 999.5 * 1000 ** (power - 1));
  return [1000 ** step, units[step]];
}

export function size(bytes) {
  const [scale, unit] = unitOf(bytes);
  return figure(bytes / scale, unit);
}

export const klText = ({ kl_divergence: kl, kl_standard_error: error }) =>
  `${figure(kl)} ± ${figure(Number(error?.toPrecision(2)))}`;

export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

/** A problem or a warning, in the server's words. */
export const said = ({ code, detail, message }) =>
  detail ? [html("code", {}, code), " ", detail] : [message];

export function report(problem) {
  $("problems").append(html("p", {}, ...said(problem)));
  $("problems").scrollIntoView({ block: "nearest" });
}

/** A listener whose failure is shown. */
export const action = (work) => async (event) => {
  $("problems").replaceChildren();
  try {
    await work(event);
  } catch (problem) {
    report(problem);
  }
};
