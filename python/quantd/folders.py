"""The files that a path stands for.

Of a folder, only what the server could use is sent, with the names of the rest. The server then
makes the choice again, and its warnings name what was left out. The lists here are the server's.
"""

import json
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

CONFIG, CARD, LEFT_OUT = "config.json", "README.md", ".left_out.json"
MOST_BYTES, MOST_UNKNOWN_BYTES = 64 << 20, 16 << 20  # of one file beside the weights
MOST_FILES, MOST_TOTAL_BYTES, MOST_DEPTH = 200, 128 << 20, 3

# The first kind that is there is the model.
WEIGHTS = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "*.safetensors*.index*.json",
    "*-[0-9]*-of-[0-9]*.safetensors",
    "model[. ]*.safetensors",
    "*.safetensors",
    "pytorch_model*.index*.json",
    "pytorch_model*-[0-9]*-of-[0-9]*.bin",
    "pytorch_model[. ]*.bin",
    "pytorch_model*.bin",
    "adapter_model.safetensors",
    "adapter_model.bin",
    "*.gguf",
    "*.np[yz]",
    "*.pt",
    "*.pth",
    "*.ckpt",
]
# fmt: off
UNSENT_FOLDERS = [
    "__MACOSX", "__pycache__", "checkpoint-*", "tmp-checkpoint-*", "global_step*",
    "pytorch_model_fsdp*", "optimizer*", "runs", "logs", "lightning_logs", "tensorboard", "wandb",
    "mlruns", "onnx", "openvino", "coreml", "*.mlpackage",
]
UNSENT_FILES = [
    "README.md", "*.png", "*.jpg", "*.jpeg", "*.gif", "*.webp", "*.svg", "*.mp4", "*.pdf", "*.pyc",
    "Thumbs.db", "desktop.ini", "optimizer*.pt", "optimizer*.pth", "optimizer*.bin",
    "optimizer*.safetensors", "scheduler*.pt", "scheduler*.bin", "scaler.pt", "sampler*.bin",
    "rng_state*.pth", "random_states_*.pkl", "training_args.*", "trainer_state.json",
    "all_results.json", "train_results.json", "eval_results.json", "*optim_states.pt",
    "zero_pp_rank_*", "zero_to_fp32.py", "latest", "*.distcp", "pytorch_model_fsdp*_rank*.bin",
    "*.tfevents.*", "*.log", "*.jsonl", "*.parquet", "*.arrow",
    "*.out", "*.err",
]
ANY_WEIGHTS = [
    "*.safetensors", "*.index.json", "*.index.*.json", "*.bin", "*.pt", "*.pth", "*.ckpt", "*.gguf",
    "*.np[yz]", "*.h5", "*.keras", "*.msgpack", "*.ot", "*.onnx", "*.onnx?data", "*.tflite",
    "*.mlmodel", "*.nemo", "*.tar", "*.zip", "*.gz", "*.safetensors.*", "*.bin.*",
]
SETTINGS = [
    "config.json", "generation_config.json", "*processor_config.json", "tokenizer*.json",
    "special_tokens_map.json", "added_tokens.json", "normalizer.json", "vocab.json", "vocab.txt",
    "merges.txt", "*.model", "*.tiktoken", "tekken.json", "chat_template.j*", "configuration_*.py",
    "modeling_*.py", "tokenization_*.py", "LICENSE*",
]
# fmt: on
LIKELY_READ = ["modules.json", "*config*.json", "*.py", "additional_chat_templates/*", "*[0-9]_*/*"]


def matches(name: str, *globs: str) -> bool:
    """A star matches no slash."""
    return any(name.count("/") == glob.count("/") and fnmatchcase(name, glob) for glob in globs)


def inside(folder: Path, name: str) -> Path:
    """For names that come from an index or from the server."""
    if Path(name).anchor or not Path(name).parts or ".." in Path(name).parts:
        raise ValueError(f"{name!r} names no file inside {folder}")
    return folder / name


def with_companions(file: Path) -> list[Path]:
    if split := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", file.name):
        parts = range(1, int(split[2]) + 1)
        return [file.with_name(f"{split[1]}-{part:05}-of-{split[2]}.gguf") for part in parts]
    if file.suffix == ".onnx":  # with its external data, under the names that exporters give it
        usual = re.escape(file.stem) + r"(\.onnx)?[._]data(_\d+)?"
        return [file, *sorted(f for f in file.parent.iterdir() if re.fullmatch(usual, f.name))]
    if not matches(file.name, "*.index.json", "*.index.*.json"):
        return [file]
    try:
        shards = sorted(set(json.loads(file.read_bytes())["weight_map"].values()))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{file} is not a shard index: {error!r}") from None
    return [file, *(inside(file.parent, str(shard)) for shard in shards)]


def names_in(folder: Path, below: str = "") -> list[str]:
    """Its visible files. A subfolder that is not entered is its path and a slash."""
    names = []
    for path in sorted((folder / below).glob("[!.]*")):
        name = below + path.name
        if not path.is_dir():
            names.append(name)
        elif matches(path.name, *UNSENT_FOLDERS, *ANY_WEIGHTS) or below.count("/") == MOST_DEPTH:
            names.append(f"{name}/")
        else:
            names += names_in(folder, f"{name}/")
    return names


def weights_among(folder: Path, names: list[str]) -> list[str]:
    try:
        named = json.loads((folder / CONFIG).read_bytes())["transformers_weights"]
    except (OSError, ValueError, LookupError, TypeError):
        named = None
    if named in names:
        return [named]
    for glob in WEIGHTS:
        wants_adapter = glob.startswith("adapter_")
        if found := [
            n for n in names if matches(n, glob) and matches(n, "adapter_model.*") == wants_adapter
        ]:
            return found
    return [name for name in names if matches(name, "*.onnx")]


def extras_among(folder: Path, names: list[str]) -> list[str]:
    """The settings, and then other files while they fit the server's limits."""
    modules = [n for n in names if "modules.json" in names and matches(n, "*[0-9]_*/*")]
    weights = {n for n in names if matches(Path(n).name, *ANY_WEIGHTS)}
    other_models = {n.split("/")[0] for n in weights.difference(modules)}
    for name in modules:
        if not (folder / name).with_name("model.safetensors").exists():
            weights.discard(name.split("/")[0] + "/pytorch_model.bin")
        weights.discard(name.split("/")[0] + "/model.safetensors")
    chosen = [n for n in names if matches(n, *SETTINGS)]
    others = [
        n
        for n in names
        if n not in weights
        and n.split("/")[0] not in other_models
        and not matches(n, *SETTINGS, "adapter_config.json")
    ]
    count, room = 0, MOST_TOTAL_BYTES
    for name in sorted(others, key=lambda n: (not matches(n, *LIKELY_READ), "/" in n, n)):
        size = (folder / name).stat().st_size
        most = MOST_BYTES if matches(name, *LIKELY_READ) else MOST_UNKNOWN_BYTES
        if count < MOST_FILES and size <= min(room, most):
            chosen.append(name)
            count, room = count + 1, room - size
    return chosen


def files_of(path: Path) -> tuple[dict[str, Path], list[str]]:
    """The files to send, by the names to send them under, and the names of those left out."""
    if not path.is_dir():
        return {
            file.relative_to(path.parent).as_posix(): file for file in with_companions(path)
        }, []
    names = names_in(path)
    usable = [
        name
        for name in names
        if (path / name).is_file() and not matches(Path(name).name, *UNSENT_FILES)
    ]
    files = [each for name in weights_among(path, usable) for each in with_companions(path / name)]
    if CONFIG in usable:
        readable = [name for name in usable if os.access(path / name, os.R_OK)]
        files += [path / name for name in extras_among(path, readable)]
    if any(matches(file.name, "adapter_model.*") for file in files):
        files += [path / name for name in usable if matches(name, *SETTINGS, "adapter_config.json")]
    card, is_model = path / CARD, CONFIG in usable or "adapter_config.json" in usable
    can_read = card.is_file() and os.access(card, os.R_OK)
    if is_model and can_read and card.stat().st_size <= MOST_UNKNOWN_BYTES:
        files.append(card)
    sent = {file.relative_to(path).as_posix(): file for file in files}
    left_out = [name for name in names if name not in sent]
    # With other files there, the server can tell what to do about it.
    if not left_out and not weights_among(path, usable):
        raise FileNotFoundError(
            f"{path} holds no safetensors, PyTorch, GGUF, ONNX or NumPy weights"
        )
    return sent, left_out
