// Where to copy the result. The token is kept nowhere but in its field.
import { $ } from "./dom.js";

export const PUBLISHING = ["destination", "destination_token", "public"];

const isForHub = () => /^\s*hf:/i.test($("destination").value);

/** `token` stands apart from the `options`, which the page keeps and shows. */
export function publishing() {
  const destination = $("destination").value.trim();
  return {
    options: { ...destination && { destination }, ...isForHub() && $("public").checked && { public: "true" } },
    token: isForHub() ? $("destination_token").value.trim() : "",
  };
}

export const forgetToken = () => ($("destination_token").value = "");

function show() {
  $("for-hub").hidden = !isForHub();
  $("run").textContent = $("destination").value.trim() ? "Quantize and publish" : "Quantize";
}

$("destination").oninput = $("destination").onchange = show;
addEventListener("pagehide", forgetToken);
addEventListener("pageshow", show);
