// What to quantize: files, a model's folder, or a reference.
import { $, action, count, html, plainButton, size } from "./dom.js";
import { isEntered, sortOut } from "./folder.js";

// A longer name is of no use to the server, and would leave too little room for a file's.
const MOST_FOLDER_CHARACTERS = 64;

/** Each has its `file`, its `path` from where it was chosen, and its `name` within its folder. */
let chosen = [];
/** The names of a folder's other files, for the job's warnings. */
let leftOut = [];

function leftOutUploads() {
  const name = ".left_out.json";
  const file = new File([JSON.stringify({ files: leftOut })], name);
  return leftOut.length ? [{ field: "file", file, name }] : [];
}

/** Files are sent under their folder's name, since the server names the result after it. */
function uploads() {
  const top = chosen.find(({ path }) => path.includes("/"))?.path.split("/")[0];
  const folder = top ? `${[...top].slice(0, MOST_FOLDER_CHARACTERS).join("")}/` : "";
  return [...chosen, ...leftOutUploads()].map((each) => ({ ...each, folder }));
}

export function input() {
  const source = $("source").value.trim();
  if (chosen.length) return { options: {}, uploads: uploads() };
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
  $("chosen").replaceChildren(...chosen.map(({ file, name }, place) =>
    html("li", { class: "row" },
      html("span", { class: "grow" }, name),
      html("span", { class: "quiet" }, size(file.size)),
      plainButton("×", `Remove ${name}`, () => remove(place)))));
}

function remove(place) {
  show(chosen.filter((_, other) => other !== place));
  const buttons = [$("pick-files"), ...$("chosen").querySelectorAll("button")];
  buttons[Math.min(place + 1, chosen.length)].focus();
}

/** A file that was chosen by itself is always sent. */
async function choose(files) {
  const named = files.map((each) => ({ ...each, name: each.path.slice(each.path.indexOf("/") + 1) }));
  const folder = await sortOut(named.filter(({ path }) => path.includes("/")));
  const wanted = [...named.filter(({ path }) => !path.includes("/")), ...folder.sent];
  if (!wanted.length) throw new Error("The folder has no files at its top level.");
  wanted.sort((a, b) => a.path.localeCompare(b.path, "en", { numeric: true }));
  leftOut = folder.leftOut;
  show(wanted.map((each) => ({ field: "file", ...each })));
}

async function filesOf(entry) {
  const path = entry.fullPath.slice(1);
  if (entry.isFile) return [{ file: await new Promise(entry.file.bind(entry)), path }];
  if (!isEntered(path.split("/").slice(1))) return [{ path: `${path}/` }];
  const entries = [];
  const reader = entry.createReader();
  for (let batch; (batch = await new Promise(reader.readEntries.bind(reader))).length; )
    entries.push(...batch);
  return (await Promise.all(entries.map(filesOf))).flat();
}

for (const id of ["files", "folder"]) {
  $(`pick-${id}`).onclick = () => $(id).click();
  $(id).onchange = action(() => {
    const files = [...$(id).files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));
    $(id).value = "";
    return choose(files);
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
  await choose((await Promise.all(entries.map(filesOf))).flat());
}));
