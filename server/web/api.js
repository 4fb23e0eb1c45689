// Requests. URLs are relative, so that a proxy may put the server under a path.
// What is thrown is the server's problem, or an Error.

export const key = {
  get: () => sessionStorage.getItem("key"),
  set: (text) => sessionStorage.setItem("key", text),
  forget: () => sessionStorage.removeItem("key"),
};

// A header is bytes, and a key file is UTF-8.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));
const headers = () => (key.get() ? { Authorization: `Bearer ${asBytes(key.get())}` } : {});
const unreachable = () => new Error("The connection to the server failed.");

/** A proxy's reply is no problem of ours. */
const problemOf = (status, body) =>
  body?.detail ? body : new Error(`The server answered with status ${status}.`);

async function send(path, method) {
  const reply = await fetch(path, { method, headers: headers(), cache: "no-store" }).catch(() => {
    throw unreachable();
  });
  if (!reply.ok) throw problemOf(reply.status, await reply.json().catch(() => null));
  return reply;
}

export async function call(path, method = "GET") {
  const reply = await send(path, method);
  return reply.status === 204 ? null : reply.json();
}

export const isFinished = (job) => job.finished_at !== null;

/** Starts a job; null if `signal` stopped the upload. Only XMLHttpRequest tells of its progress. */
export function submit({ options, uploads }, token, signal, onProgress) {
  // In the query, a mistake is refused before the upload. But a query may be logged, and a
  // reference may hold a secret; and what goes with a reference can only be checked beside it.
  const form = new FormData(), query = new URLSearchParams({ async: true });
  for (const [name, value] of Object.entries(options))
    (["source", "public"].includes(name) || value.includes("://") ? form : query).append(name, value);
  if (token) form.append("destination_token", token);
  for (const { field, file, folder = "", name = file.name } of uploads) form.append(field, file, folder + name);
  const request = new XMLHttpRequest();
  request.open("POST", `quantize?${query}`);
  request.responseType = "json";
  for (const header of Object.entries(headers())) request.setRequestHeader(...header);
  // Once all is sent there may be a job, and only the reply says which one to cancel.
  let isSent = false;
  signal.addEventListener("abort", () => isSent || request.abort());
  request.upload.onload = () => (isSent = true);
  request.upload.onprogress = (event) => onProgress(event.loaded, event.total);
  return new Promise((resolve, reject) => {
    request.onabort = () => resolve(null);
    request.onerror = () =>
      reject(new Error("The upload failed: the connection broke, or a file has changed on disk."));
    request.onload = () =>
      request.status === 202 ? resolve(request.response) : reject(problemOf(request.status, request.response));
    request.send(form);
  });
}

/** The finished job. EventSource cannot send a key, so the events are read here. */
export async function follow(id, onChange) {
  for (;;) {
    const reply = await send(`jobs/${id}/events`);
    const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
    const next = () => reader.read().catch(() => ({ done: true }));
    for (let rest = "", piece; !(piece = await next()).done; ) {
      const lines = (rest + piece.value).split("\n");
      rest = lines.pop();
      for (const line of lines) if (line.startsWith("data: ")) onChange(JSON.parse(line.slice(6)));
    }
    const job = await call(`jobs/${id}?wait=1`);
    if (isFinished(job)) return job;
  }
}

/** The whole result, or else those of its `files`. The browser saves them, so none of it passes
 * through the page. */
export async function download(id, files) {
  const { url } = await call(`jobs/${id}/link`, "POST");
  for (const ending of files?.map((file) => `&file=${encodeURIComponent(file)}`) ?? [""])
    Object.assign(document.createElement("a"), { href: `.${url}${ending}`, download: "" }).click();
}
