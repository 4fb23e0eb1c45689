// An order as a line for a POSIX shell.
import { key } from "./api.js";
import { $ } from "./dom.js";

const COLUMNS = 96;

const forShell = (word) =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

// To curl, - is standard input, and commas and semicolons end a name that has no quotes.
function forCurl(path) {
  if (path === "-") return "./-";
  return /^[\w./-]+$/.test(path) ? path : `"${path.replace(/["\\]/g, "\\$&")}"`;
}

function option([name, value]) {
  const isPlain = /^[\w.:/,-]+$/.test(value); // -F gives @, < and ; a meaning
  return `${isPlain ? "-F" : "--form-string"} ${forShell(`${name}=${value}`)}`;
}

// By itself curl sends only a base name. That will do for the top of a folder, once its config has
// told the server the folder's name.
function upload({ field, path, folder, name }) {
  const rename = folder && /\/|^(adapter_)?config\.json$/.test(name) ? `;filename=${forCurl(folder + name)}` : "";
  return `-F ${forShell(`${field}=@${forCurl(path)}${rename}`)}`;
}

function wrap(parts) {
  const lines = [];
  for (const part of parts)
    lines.push(lines.at(-1)?.length + part.length < COLUMNS ? `${lines.pop()} ${part}` : part);
  return lines.join(" \\\n  ");
}

export function showCommand({ options, uploads, hasToken }) {
  const url = new URL("quantize", location.origin + location.pathname).href;
  $("curl").textContent = wrap([
    // --fail-with-body would save a refusal as if it were the result.
    `curl --fail -OJ ${url.includes("[") ? "-g " : ""}${forShell(url)}`,
    ...(key.get() ? ['-H "Authorization: Bearer $key"'] : []),
    ...Object.entries({ ...options, response: "blob" }).map(option),
    ...(hasToken ? ['--form-string "destination_token=$HF_TOKEN"'] : []),
    ...uploads.filter(({ path }) => path).map(upload),
  ]);
  $("copy").textContent = "Copy";
  $("command").hidden = false;
}

export const hideCommand = () => ($("command").hidden = true);

// navigator.clipboard is missing over plain HTTP.
$("copy").onclick = () => {
  getSelection().selectAllChildren($("curl"));
  $("copy").textContent = document.execCommand("copy") ? "Copied" : "Selected";
};
