// Which files of a model's folder to upload. The server chooses the weights among those at the top.
// The lists here are the server's.

const UNSENT_FOLDERS = [
  "__MACOSX", "__pycache__", "checkpoint-*", "tmp-checkpoint-*", "global_step*",
  "pytorch_model_fsdp*", "optimizer*", "runs", "logs", "lightning_logs", "tensorboard", "wandb",
  "mlruns", "onnx", "openvino", "coreml", "*.mlpackage",
];
const TRAINING_FILES = [
  "optimizer*.pt", "optimizer*.pth", "optimizer*.bin", "optimizer*.safetensors", "scheduler*.pt",
  "scheduler*.bin", "scaler.pt", "sampler*.bin", "rng_state*.pth", "random_states_*.pkl",
  "training_args.*", "trainer_state.json", "all_results.json", "train_results.json",
  "eval_results.json", "*optim_states.pt", "zero_pp_rank_*", "zero_to_fp32.py", "latest",
  "*.distcp", "pytorch_model_fsdp*_rank*.bin", "*.tfevents.*", "*.log", "*.jsonl", "*.parquet",
  "*.arrow",
  "*.out", "*.err",
];
const ANY_WEIGHTS = [
  "*.safetensors", "*.index.json", "*.index.*.json", "*.bin", "*.pt", "*.pth", "*.ckpt", "*.gguf",
  "*.np[yz]", "*.h5", "*.keras", "*.msgpack", "*.ot", "*.onnx", "*.onnx?data", "*.tflite",
  "*.mlmodel", "*.nemo", "*.tar", "*.zip", "*.gz", "*.safetensors.*", "*.bin.*",
];
const MOST_BYTES = 64 << 20;
const MOST_BELOW = 200;
const MOST_DEPTH = 3;

const matches = (globs, name) => globs.some((glob) =>
  new RegExp(`^${glob.replaceAll(".", "\\.").replaceAll("*", ".*").replaceAll("?", ".")}$`).test(name));

/** Whether the files of the subfolder that these steps lead to can be of use. */
export const isEntered = (steps) => steps.length <= MOST_DEPTH &&
  !steps.some((step) => step.startsWith(".") || matches(UNSENT_FOLDERS, step));

/** Takes files with a `name` from the top of their folder; a subfolder that was not entered has a
 * slash at its end and no `file`. Gives those to send, and the names of the others. */
export function sortOut(files) {
  const has = (name) => files.some((each) => each.name === name);
  const hasConfig = has("config.json");
  const hasModules = has("modules.json");
  const sent = [];
  const leftOut = new Set();
  let below = 0;
  for (const each of files) {
    const steps = each.name.split("/");
    const base = steps.pop();
    const isModule = hasModules && /\d_/.test(steps[0] ?? "");
    const fits = () => hasConfig && isEntered(steps) && each.file.size <= MOST_BYTES &&
      (isModule || !matches(ANY_WEIGHTS, base)) && below++ < MOST_BELOW;
    if (each.name.split("/").some((step) => step.startsWith("."))) continue;
    if (each.file && !matches(TRAINING_FILES, base) && (!steps.length || fits())) sent.push(each);
    else leftOut.add(each.name);
  }
  return { sent, leftOut: [...leftOut] };
}
