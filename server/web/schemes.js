// The chosen schemes: none, one, or several that make a family. Only those are offered that the
// format can hold.
import { $, figure, html, plainButton } from "./dom.js";

const KINDS = {
  "Mixes": ({ isMix }) => isMix,
  "Presets for vLLM": ({ weights }) => weights,
  "Signed integers": ({ name }) => name.startsWith("int"),
  "Unsigned integers": ({ name }) => name.startsWith("uint"),
  "GGUF blocks": ({ granularity }) => granularity === "block",
  "Others": () => true,
};
export const TARGETS = ["target_kl", "target_size", "target_bpw"];
/** What is known of the scheme that the server will pick. */
const DEFAULT = { name: "", summary: "The server picks one that suits the format, or one for each tensor to meet a target",
  options: [...TARGETS, "importance"], methods: [] };

/** A name may be there twice, as mxfp4 is a scheme and a preset. Of those that the format holds,
 * the later one counts. */
let catalog = [];
let format = "", others = [], onChange;

const mixOf = ({ name, formats }) => ({
  name,
  formats,
  isMix: true,
  summary: name === "auto" ? "the best scheme for each tensor, within a loss or a size" : "llama.cpp's mix, for GGUF models",
  options: name === "auto" ? DEFAULT.options : ["importance"],
  methods: [],
});

const holds = (target, name) => catalog.some((each) => each.name === name && each.formats.includes(target));
const find = (name) => catalog.findLast((each) => each.name === name && (!format || each.formats.includes(format)));

/** The formats that can hold all of these. */
const formatsFor = (names) => (format ? [format] : [...new Set(catalog.flatMap(({ formats }) => formats))])
  .filter((target) => names.every((name) => holds(target, name)));

const offered = () => [...new Set(catalog.map(({ name }) => name))].filter(find);

export const chosenNames = () => [$("scheme").value, ...others].filter(Boolean);

/** The chosen format, or else the only one that can hold the chosen schemes, or else "". */
export function impliedFormat() {
  const possible = formatsFor(chosenNames());
  return possible.length === 1 ? possible[0] : "";
}

/** The `options` or the `methods` that all chosen schemes have. */
export const shared = (list) => (chosenNames().length ? chosenNames().map(find) : [DEFAULT])
  .map((scheme) => scheme[list]).reduce((all, own) => all.filter((each) => own.includes(each)));

/** Whether an option is one that only some schemes take. */
export const isOfSchemes = (option) => catalog.some(({ options }) => options.includes(option));

function fill(select, first, names) {
  const value = select.value, schemes = names.map(find);
  const kindOf = (scheme) => Object.keys(KINDS).find((label) => KINDS[label](scheme));
  const groups = Object.keys(KINDS).map((label) => html("optgroup", { label },
    ...schemes.filter((scheme) => kindOf(scheme) === label).map(({ name }) => new Option(name))));
  select.replaceChildren(...first, ...groups.filter((group) => group.children.length));
  if (names.includes(value)) select.value = value;
}

function about() {
  const names = chosenNames();
  if (names.length > 1) return `One job makes a family of ${names.length} sizes`;
  const { summary, bits_per_weight: bits } = names.length ? find(names[0]) : DEFAULT;
  return summary + (bits ? `; about ${figure(bits)} bits per weight` : "");
}

function remove(name) {
  others = others.filter((other) => other !== name);
  show();
  $("other").focus();
}

/** The first scheme decides which others may stay. `auto` has one target, and so stands alone. */
function show() {
  const first = $("scheme").value;
  const fits = (name, beside) => ![name, ...beside].includes("auto") && !beside.includes(name) &&
    formatsFor([name, ...beside]).length > 0;
  others = others.reduce((kept, name) => (fits(name, [first, ...kept].filter(Boolean)) ? [...kept, name] : kept), []);
  fill($("other"), [new Option("Another size…", "")], offered().filter((name) => fits(name, chosenNames())));
  $("more-sizes").hidden = $("other").length < 2;
  $("add").disabled = !$("other").value;
  $("others").replaceChildren(...others.map((name) =>
    html("li", {}, plainButton(`${name} ×`, `Remove ${name} from the family`, () => remove(name), { class: "" }))));
  $("about").textContent = about();
  onChange();
}

/** Offers what `target` can hold, or everything for "". A choice that it cannot hold is dropped. */
export function offerFor(target, scheme = $("scheme").value) {
  format = target;
  fill($("scheme"), [new Option("default", "")], offered());
  $("scheme").value = find(scheme) ? scheme : "";
  show();
}

/** Takes the reply of GET /schemes. */
export function listSchemes({ schemes, presets }, listener) {
  const isCalibrated = ({ options }) => options.includes("calibration");
  const mixes = schemes.flatMap((scheme) => scheme.mixes).map(mixOf);
  catalog = [...mixes, ...presets.filter((each) => !isCalibrated(each)), ...schemes, ...presets.filter(isCalibrated)];
  onChange = listener;
}

$("scheme").onchange = show;
$("other").onchange = () => ($("add").disabled = !$("other").value);
$("add").onclick = () => {
  if (chosenNames().length) others.push($("other").value);
  else $("scheme").value = $("other").value;
  show();
  $("other").focus();
};
