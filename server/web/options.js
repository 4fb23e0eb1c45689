// The scheme, the options that it takes, and the schemes to compare it with.
import { $, figure, html, plainButton } from "./dom.js";

// A field is made for each option that GET /options gives a label. These stand in the open, in this
// order, and the rest under "More options".
const PROMINENT = ["target_size", "target_bpw", "format", "text", "method", "percentile", "sigma",
  "granularity", "group_size", "threshold", "storage"];
// Whether a field applies, from the options before it.
const WHEN = {
  target_bpw: (o) => !o.target_size,
  percentile: (o) => o.method === "percentile",
  sigma: (o) => o.method === "sigma",
  group_size: (o) => (o.granularity ?? "group") === "group",
  axis: (o) => (o.granularity ?? "channel") === "channel",
};

// One that is `general` goes to every scheme, and the rest to the chosen one if it lists them.
const fields = [];

const FAMILIES = {
  "Mixes": ({ isMix }) => isMix,
  "Presets for vLLM": ({ weights }) => weights,
  "Signed integers": ({ name }) => name.startsWith("int"),
  "Unsigned integers": ({ name }) => name.startsWith("uint"),
  "GGUF blocks": ({ granularity }) => granularity === "block",
  "Others": () => true,
};

// Where a model is to run, and the scheme and format to start from there.
const RUNTIMES = {
  "In my own code": ["int8", ""],
  "llama.cpp or Ollama": ["q4_k_m", "gguf"],
  "vLLM, in 8 bits": ["fp8_dynamic", "compressed-tensors"],
  "vLLM, in 4 bits": ["w4a16", "compressed-tensors"],
  "transformers": ["w4a16", "compressed-tensors"],
  "ONNX Runtime, in 8 bits": ["int8", "onnx"],
  "ONNX Runtime, in 4 bits": ["int4", "onnx"],
};

const schemes = new Map();
const others = new Set();

const choicesOf = (names) => [new Option("default", ""), ...names.map((name) => new Option(name))];

const controlOf = (name) => fields.find((field) => field.name === name).control;

const mix = (name) => ({
  name,
  isMix: true,
  summary: name === "auto" ? "the best scheme for each tensor, within a size" : "llama.cpp's mix, for GGUF models",
  options: name === "auto" ? ["target_bpw", "target_size", "importance"] : ["importance"],
  methods: [],
});

function groups(list) {
  const familyOf = (scheme) => Object.keys(FAMILIES).find((label) => FAMILIES[label](scheme));
  return Object.keys(FAMILIES).map((label) => html("optgroup", { label },
    ...list.filter((scheme) => familyOf(scheme) === label).map(({ name }) => new Option(name))));
}

/** What the fields that `applies` picks hold. */
function read(scheme, applies) {
  const order = { options: { scheme }, uploads: [] };
  for (const field of fields) {
    const { name, control } = field, file = control.files?.[0];
    if (!applies(field, order.options)) continue;
    if (file) order.uploads.push({ field: name, file, path: file.name });
    else if (control.value.trim()) order.options[name] = control.value.trim();
  }
  return order;
}

/** Shows the fields that apply, and gives what they hold. */
function readChosen() {
  const scheme = schemes.get($("scheme").value);
  return read(scheme.name, ({ name, general, control }, options) => {
    const applies = (general || scheme.options.includes(name)) && (WHEN[name]?.(options) ?? true);
    control.disabled = control.parentNode.hidden = !applies;
    return applies;
  });
}

/** Those that go to every scheme. */
export const generalOptions = () => read(undefined, (field) => field.general).options;

/** The chosen scheme's, and then one for each that it is compared with. */
export function orders() {
  const all = [readChosen(), ...[...others].map((name) => read(name, (field) => field.general))];
  return all.filter((order, place) => !place || JSON.stringify(order) !== JSON.stringify(all[0]));
}

/** The scheme, and what sets this use of it apart. */
export function nameOf({ options, uploads }) {
  const own = fields.filter(({ name, general }) => !general && name in options).map(({ name }) => name);
  const settings = [...new Set(own)].map((name) => `${name}=${options[name]}`);
  return [options.scheme, ...settings, ...uploads.map(({ field }) => field)].join(" ");
}

function showScheme() {
  const { summary, bits_per_weight: bits, methods } = schemes.get($("scheme").value);
  $("about").textContent = summary + (bits ? `; about ${figure(bits)} bits per weight` : "");
  const control = controlOf("method"), method = control.value;
  control.replaceChildren(...choicesOf(methods));
  control.value = methods.includes(method) ? method : "";
  readChosen();
}

function showOthers() {
  $("others").replaceChildren(...[...others].map((name) =>
    html("li", {}, plainButton(`${name} ×`, `Remove ${name} from the comparison`, () => {
      others.delete(name);
      showOthers();
      $("other").focus();
    }, { class: "" }))));
}

function addField(name, label, control, isWide, isProminent) {
  const general = ![...schemes.values()].some(({ options }) => options.includes(name));
  fields.push({ name, general, control });
  $(isProminent ? "fields" : "more-fields").append(html("label", isWide ? { class: "wide" } : {}, label, control));
}

/** An option that takes a file gets a second field, for a reference. */
function addFields({ name, label, description: title, value_name: form, example, schema }) {
  const choices = schema.type === "boolean" ? ["true", "false"] : (schema.items ?? schema).enum;
  const input = (more) => html("input", { name, title, input: readChosen, spellcheck: false, ...more });
  const control = choices ? html("select", { name, title, change: readChosen }, ...choicesOf(choices))
    : form === "FILE" ? input({ type: "file" })
    : form === "N" ? input({ type: "number", step: "any", placeholder: "default" })
    : input({ placeholder: example ? `such as ${example}` : "" });
  addField(name, label, control, ["FILE", "FOLDER", "GLOB,...", "JSON"].includes(form), PROMINENT.includes(name));
  if (form === "FILE") addField(name, `Or a reference for ${name}`, input(), true, false);
}

/** Takes the replies of GET /schemes and GET /options. */
export function offerSchemes(listed, { quantize }) {
  // Of a preset and a scheme with one name, the later is listed: mxfp4's scheme, and nvfp4's preset.
  const calibrated = listed.presets.filter(({ options }) => options.includes("calibration"));
  for (const scheme of [...listed.mixes.map(mix), ...listed.presets, ...listed.schemes, ...calibrated]) schemes.set(scheme.name, scheme);
  const all = [...schemes.values()];
  if (!fields.length) {
    const place = ({ name }) => [...PROMINENT, name].indexOf(name);
    quantize.filter(({ label }) => label).sort((a, b) => place(a) - place(b)).forEach(addFields);
    controlOf("target_bpw").value = 4.5;
  }
  $("scheme").replaceChildren(...groups(all));
  $("other").replaceChildren(...groups(all.filter(({ name }) => name !== "auto")));
  $("scheme").value = "int8";
  $("other").value = "int4";
  showScheme();
}

$("runtime").replaceChildren(...Object.keys(RUNTIMES).map((name) => new Option(name)));
$("runtime").onchange = () => {
  [$("scheme").value, controlOf("format").value] = RUNTIMES[$("runtime").value];
  showScheme();
};
$("scheme").onchange = showScheme;
$("add").onclick = () => {
  others.add($("other").value);
  showOthers();
};
