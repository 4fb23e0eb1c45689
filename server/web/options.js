// The scheme, the options that it takes, and the schemes to compare it with.
import { $, figure, html, plainButton } from "./dom.js";

const NUMBER = { type: "number", step: "any" };
const FLAG = ["true", "false"];
const WIDE = { wide: true, more: true };

// One that is `general` goes to every scheme, and the rest to the chosen one if it lists them.
// `when` is a function of the options before it.
const FIELDS = [
  { name: "target_size", label: "Largest file", input: { placeholder: "such as 4GB" } },
  { name: "target_bpw", label: "Bits per weight", input: { ...NUMBER, value: 4.5 }, when: (o) => !o.target_size },
  { name: "format", label: "Format", general: true, choices: ["safetensors", "gguf", "onnx", "compressed-tensors", "raw"] },
  { name: "split_size", label: "Largest part of a GGUF", general: true, more: true, input: { placeholder: "such as 48GB" } },
  { name: "external_data", label: "ONNX weights in their own file", general: true, more: true, choices: FLAG },
  { name: "data_file", label: "The name of that file", general: true, more: true, input: { placeholder: "model.onnx.data" } },
  { name: "text", label: "Text to run the model on, for a better result", general: true, wide: true, input: { type: "file" } },
  { name: "text", label: "Or a reference to text", general: true, ...WIDE },
  { name: "adapter", label: "A reference to a LoRA adapter to merge", general: true, ...WIDE },
  { name: "rounding", label: "Rounding", general: true, more: true, choices: ["corrected", "nearest"] },
  { name: "kv_cache", label: "Scales for vLLM's cache", general: true, more: true, choices: ["none", "fp8"] },
  { name: "tokens", label: "Tokens of the text", general: true, more: true, input: NUMBER },
  { name: "context", label: "Tokens in a sequence", general: true, more: true, input: NUMBER },
  { name: "method", label: "Method", choices: [] },
  { name: "percentile", label: "Percentile", input: NUMBER, when: (o) => o.method === "percentile" },
  { name: "sigma", label: "Sigma", input: NUMBER, when: (o) => o.method === "sigma" },
  { name: "granularity", label: "Granularity", choices: ["tensor", "channel", "group"] },
  { name: "group_size", label: "Group size", input: NUMBER, when: (o) => (o.granularity ?? "group") === "group" },
  { name: "axis", label: "Axis", more: true, input: NUMBER, when: (o) => (o.granularity ?? "channel") === "channel" },
  { name: "symmetric", label: "Symmetric", more: true, choices: FLAG },
  { name: "threshold", label: "Threshold", input: NUMBER },
  { name: "storage", label: "Storage", choices: ["dense", "sparse", "auto"] },
  { name: "scales", label: "Scales", more: true },
  { name: "zero_points", label: "Zero points", more: true },
  { name: "min_dims", label: "Fewest dimensions", general: true, more: true, input: NUMBER },
  { name: "nonfinite", label: "NaN and Inf", general: true, more: true, choices: ["error", "replace"] },
  { name: "strict", label: "Fail on warnings", general: true, more: true, choices: FLAG },
  { name: "allow", label: "Write it despite", general: true, more: true, choices: ["outputs_differ", "will_not_load", "mostly_unquantized"] },
  { name: "dtype", label: "Dtype of raw values", general: true, more: true },
  { name: "shape", label: "Shape of raw values", general: true, more: true },
  { name: "exclude", label: "Tensors to keep as they are", general: true, ...WIDE, input: { placeholder: "*.wte.*, lm_head.*" } },
  { name: "rules", label: "Rules", general: true, ...WIDE, input: { placeholder: '[{"match":"*.mlp.*","scheme":"int4"}]' } },
  ...["importance", "calibration"].flatMap((name) => [
    { name, label: `A file for ${name}`, ...WIDE, input: { type: "file" } },
    { name, label: `Or an id or a reference for ${name}`, ...WIDE },
  ]),
];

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
  for (const field of FIELDS) {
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
  return read(scheme.name, ({ name, general, when, control }, options) => {
    const applies = (general || scheme.options.includes(name)) && (when?.(options) ?? true);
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
  const own = FIELDS.filter(({ name, general }) => !general && name in options).map(({ name }) => name);
  const settings = [...new Set(own)].map((name) => `${name}=${options[name]}`);
  return [options.scheme, ...settings, ...uploads.map(({ field }) => field)].join(" ");
}

function showScheme() {
  const { summary, bits_per_weight: bits, methods } = schemes.get($("scheme").value);
  $("about").textContent = summary + (bits ? `; about ${figure(bits)} bits per weight` : "");
  const { control } = FIELDS.find(({ name }) => name === "method"), method = control.value;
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

export function offerSchemes(listed) {
  // Of a preset and a scheme with one name, the later is listed: mxfp4's scheme, and nvfp4's preset.
  const calibrated = listed.presets.filter(({ options }) => options.includes("calibration"));
  for (const scheme of [...listed.mixes.map(mix), ...listed.presets, ...listed.schemes, ...calibrated]) schemes.set(scheme.name, scheme);
  const all = [...schemes.values()];
  $("scheme").replaceChildren(...groups(all));
  $("other").replaceChildren(...groups(all.filter(({ name }) => name !== "auto")));
  $("scheme").value = "int8";
  $("other").value = "int4";
  showScheme();
}

for (const field of FIELDS) {
  const { name, label, choices, input, more, wide } = field;
  field.control = choices
    ? html("select", { name, change: readChosen }, ...choicesOf(choices))
    : html("input", { name, input: readChosen, spellcheck: false, placeholder: field.input ? "default" : "", ...input });
  $(more ? "more-fields" : "fields").append(html("label", wide ? { class: "wide" } : {}, label, field.control));
}
$("runtime").replaceChildren(...Object.keys(RUNTIMES).map((name) => new Option(name)));
$("runtime").onchange = () => {
  [$("scheme").value, FIELDS.find(({ name }) => name === "format").control.value] = RUNTIMES[$("runtime").value];
  showScheme();
};
$("scheme").onchange = showScheme;
$("add").onclick = () => {
  others.add($("other").value);
  showOthers();
};
