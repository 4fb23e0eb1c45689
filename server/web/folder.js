// Which files of a model's folder to upload: one set of weights, and what a loader reads beside
// them. The lists are the server's, and the choice is that of the Python client.

const GLOBS = await (await fetch("web/globs.json")).json();
const UNSENT_FOLDERS = [...GLOBS.ignored_folders, ...GLOBS.training_folders, ...GLOBS.export_folders];
// The first kind of WEIGHTS that is there is the model.
const { weights: WEIGHTS, weights_files: ANY_WEIGHTS, training_files: TRAINING_FILES, settings_files: SETTINGS } = GLOBS;
const MODULES = ["*[0-9]_[A-Z]*/*", "*[0-9]_[A-Z]*/*[0-9]_[A-Z]*/*"]; // of sentence-transformers
const ADAPTERS = ["adapter_model.safetensors", "adapter_model.bin"];
const IMPORT = /^[ \t]*from[ \t]*(\.+[\w-][\w.-]*|\.[^(#\n]*(?:\([^)]*)?)/gm;
const MOST_CARD_BYTES = 16 << 20;
const MOST_DEPTH = 3;

const matches = (globs, name) => globs.some((glob) =>
  new RegExp(`^${glob.replaceAll(".", "\\.").replaceAll("*", "[^/]*").replaceAll("?", ".")}$`).test(name));

/** Whether the files of the subfolder that these steps lead to can be of use. */
export const isEntered = (steps) => steps.length <= MOST_DEPTH &&
  !steps.some((step) => step.startsWith(".") || matches([...UNSENT_FOLDERS, ...ANY_WEIGHTS], step));

const baseOf = (name) => name.slice(name.lastIndexOf("/") + 1);

// In what follows, `usable` is a Map from names to files.

/** Null if it is not JSON, which the server reports. Python writes NaN and Infinity. */
async function readJson(usable, name) {
  try {
    const text = await usable.get(name).text();
    return JSON.parse(text.replace(/("(?:[^"\\]|\\.)*")|NaN|-?Infinity/g, (_, string) => string ?? "null"));
  } catch {
    return null;
  }
}

/** The states of the step that `latest` names, or else of the last one. */
async function deepspeedAmong(usable, latest) {
  const step = (await latest?.text())?.trim();
  const states = [...usable.keys()].filter((name) => matches(["*/mp_rank_00_model_states.pt"], name));
  const named = states.filter((name) => name.split("/")[0] === step);
  return named.length ? named : states.sort((a, b) => a.localeCompare(b, "en", { numeric: true })).slice(-1);
}

async function weightsAmong(usable, globs) {
  const named = (await readJson(usable, "config.json"))?.transformers_weights;
  if (usable.has(named)) return [named];
  for (const glob of globs) {
    const found = [...usable.keys()].filter((name) =>
      matches([glob], name) && matches(["adapter_model.*"], name) === glob.startsWith("adapter_"));
    if (found.length) return found;
  }
  return [];
}

/** An index's shards, and an ONNX model's data under the names that exporters give it. */
async function companionsOf(usable, name) {
  if (name.endsWith(".onnx")) {
    const stem = name.slice(0, -".onnx".length);
    return [...usable.keys()].filter((other) =>
      other.startsWith(stem) && /^(\.onnx)?[._]data(_\d+)?$/.test(other.slice(stem.length)));
  }
  const isIndex = matches(["*.index.json", "*.index.*.json"], name);
  return Object.values((isIndex && (await readJson(usable, name))?.weight_map) || {});
}

/** Of each MODULE.CLASS in it that is not of another repository. */
function modulesNamed(value) {
  if (typeof value !== "string") return Object.values(value ?? {}).flatMap(modulesNamed);
  return value.includes("--") ? [] : [value.split(".").slice(0, -1).join(".")];
}

/** The files that the settings name as custom code, and those that these import. */
async function codeAmong(usable, settings) {
  const texts = [];
  for (const name of settings.filter((each) => matches(["*config.json", "modules.json"], each))) {
    const read = await readJson(usable, name);
    texts.push(...modulesNamed(Array.isArray(read) ? read.map((each) => each?.type)
      : [read?.auto_map, read?.custom_pipelines]));
  }
  for (const code = []; ;) {
    const words = new Set(texts.join(" ").match(/[\w-]+/g));
    const found = [...usable.keys()].filter((name) => name.endsWith(".py") && !code.includes(name) &&
      name.replace(/(\/__init__)?\.py$/, "").split("/").every((step) => words.has(step)));
    if (!found.length) return code;
    code.push(...found);
    for (const name of found)
      texts.push(...[...(await usable.get(name).text()).matchAll(IMPORT)].map((match) => match[1]));
  }
}

async function extrasAmong(usable) {
  const isOfModule = (name) => usable.has("modules.json") && matches(MODULES, name) &&
    (baseOf(name) === "pytorch_model.bin"
      ? !usable.has(name.replace(/pytorch_model.bin$/, "model.safetensors"))
      : matches(["model.safetensors", "*config.json", ...SETTINGS], baseOf(name)));
  const chosen = [...usable.keys()].filter((name) =>
    matches([...SETTINGS, "additional_chat_templates/*.jinja"], name) ||
    (matches(["*_tokenizer/*"], name) && matches(SETTINGS, baseOf(name))) || isOfModule(name));
  const card = usable.get("README.md")?.size <= MOST_CARD_BYTES ? ["README.md"] : [];
  return [...chosen, ...card, ...await codeAmong(usable, chosen)];
}

/** Takes files with a `name` from the top of their folder; a subfolder that was not entered has a
 * slash at its end and no `file`. Gives those to send, and the names of the others. */
export async function sortOut(files) {
  const visible = files.filter(({ name }) => !name.split("/").some((step) => step.startsWith(".")));
  const usable = new Map(visible
    .filter(({ name, file }) => file && isEntered(name.split("/").slice(0, -1)) &&
      !matches(TRAINING_FILES, baseOf(name)))
    .map(({ name, file }) => [name, file]));
  const hasConfig = usable.has("config.json");
  const hasAdapter = usable.has("adapter_config.json") && ADAPTERS.some((name) => usable.has(name));
  let weights = await weightsAmong(usable, hasAdapter && !hasConfig ? ADAPTERS : WEIGHTS);
  const readsAdapter = ADAPTERS.includes(weights[0]);
  if (hasAdapter && !readsAdapter)
    throw new Error("The folder holds both a model and a LoRA adapter, which may or may not be " +
      "merged into it. Move the adapter's two files to a folder of their own.");
  const wanted = readsAdapter ? ["adapter_config.json"] : [];
  if (!weights.length) {
    weights = await deepspeedAmong(usable, visible.find(({ name }) => name === "latest")?.file);
    if (weights.length) wanted.push("latest");
    else weights = await weightsAmong(usable, ["*.onnx"]);
  }
  const companions = await Promise.all(weights.map((name) => companionsOf(usable, name)));
  const extras = hasConfig || readsAdapter ? await extrasAmong(usable) : [];
  const sent = new Set([wanted, weights, companions, extras].flat(2));
  return {
    sent: visible.filter(({ name, file }) => file && sent.has(name)),
    leftOut: [...new Set(visible.filter(({ name }) => !sent.has(name)).map(({ name }) => name))],
  };
}
