// What to quantize: files, the top level of a folder, or a reference.
import { $, action, count, html, plainButton, size } from "./dom.js";

/** Each has its `file`, and its `path` from where it was chosen. */
let chosen = [];

export function input() {
  const source = $("source").value.trim();
  if (chosen.length) return { options: {}, uploads: chosen };
  if (source) return { options: { source }, uploads: [] };
  $("pick-files").focus();
  throw new Error("Choose a file, or give a reference.");
}

function show(files) {
  chosen = files;
  const bytes = chosen.reduce((sum, { file }) => sum + file.size, 0);
  $("by-upload").hidden = !chosen.length;
  $("by-reference").hidden = chosen.length > 0;
  $("total").textContent = `${count(chosen.length, "file")}, ${size(bytes)}`;
  $("chosen").replaceChildren(...chosen.map(({ file }, place) =>
    html("li", { class: "row" },
      html("span", { class: "grow" }, file.name),
      html("span", { class: "quiet" }, size(file.size)),
      plainButton("×", `Remove ${file.name}`, () => remove(place)))));
}

function remove(place) {
  show(chosen.filter((_, other) => other !== place));
  const buttons = [$("pick-files"), ...$("chosen").querySelectorAll("button")];
  buttons[Math.min(place + 1, chosen.length)].focus();
}

/** Of a folder, as with a reference, only the top level counts. */
function choose(files) {
  const wanted = files.filter(({ path }) => /^([^/]+\/(?!\.))?[^/]+$/.test(path));
  if (!wanted.length) throw new Error("The folder has no files at its top level.");
  wanted.sort((a, b) => a.path.localeCompare(b.path, "en", { numeric: true }));
  show(wanted.map((each) => ({ field: "file", ...each })));
}

async function filesOf(entry) {
  const entries = entry.isFile ? [entry] : [];
  const reader = entry.createReader?.();
  for (let batch; reader && (batch = await new Promise(reader.readEntries.bind(reader))).length; )
    entries.push(...batch.filter((each) => each.isFile));
  return Promise.all(entries.map(async (each) => ({
    file: await new Promise(each.file.bind(each)),
    path: each.fullPath.slice(1),
  })));
}

for (const id of ["files", "folder"]) {
  $(`pick-${id}`).onclick = () => $(id).click();
  $(id).onchange = action(() => {
    const files = [...$(id).files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));
    $(id).value = "";
    choose(files);
  });
}

$("clear").onclick = () => {
  show([]);
  $("source").focus();
};

// The whole window takes them, or a near miss would leave the page.
const onFileDrag = (name, listener) => addEventListener(name, (event) => {
  if (!event.dataTransfer.types.includes("Files") || event.target.type === "file") return;
  event.preventDefault();
  document.body.classList.toggle("dragging", name === "dragover");
  listener?.(event);
});
onFileDrag("dragover");
onFileDrag("dragleave");
onFileDrag("drop", action(async ({ dataTransfer }) => {
  const entries = [...dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  choose((await Promise.all(entries.map(filesOf))).flat());
}));
