"""The files that a path stands for."""

import json
import re
from pathlib import Path

# In the server's order. Only the first kind that is there is sent: a folder often holds its weights
# twice, and optimizer state beside them.
WEIGHTS = [
    "model.safetensors",
    "model.safetensors.index.json",
    "*.safetensors.index.json",
    "*.safetensors",
    "pytorch_model.bin.index.json",
    "pytorch_model*.bin",
    "*.gguf",
    "*.np[yz]",
    "*.pt",
    "*.pth",
    "*.ckpt",
]
BESIDE_CONFIG = [
    "*config.json",
    "tokenizer*.json",
    "*_tokens*.json",
    "normalizer.json",
    "vocab.*",
    "merges.txt",
    "*.model",
    "*.tiktoken",
    "chat_template.j*",
    "configuration_*.py",
    "modeling_*.py",
    "tokenization_*.py",
    "LICENSE*",
]


def inside(folder: Path, name: str) -> Path:
    """For names that come from an index or from the server."""
    if Path(name).anchor or not Path(name).parts or ".." in Path(name).parts:
        raise ValueError(f"{name!r} names no file inside {folder}")
    return folder / name


def with_companions(file: Path) -> list[Path]:
    if split := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", file.name):
        parts = range(1, int(split[2]) + 1)
        return [file.with_name(f"{split[1]}-{part:05}-of-{split[2]}.gguf") for part in parts]
    if not file.name.endswith(".index.json"):
        return [file]
    try:
        shards = sorted(set(json.loads(file.read_bytes())["weight_map"].values()))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{file} is not a shard index: {error!r}") from None
    return [file, *(inside(file.parent, str(shard)) for shard in shards)]


def files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return with_companions(path)
    there = sorted(file for file in path.iterdir() if file.is_file() and file.name[0] != ".")
    kinds = ([file for file in there if file.match(glob)] for glob in WEIGHTS)
    chosen = [each for file in next(filter(None, kinds), []) for each in with_companions(file)]
    if not chosen:
        raise FileNotFoundError(f"{path} holds no safetensors, PyTorch, GGUF or NumPy weights")
    if path / "config.json" in there:
        chosen += [file for file in there if any(map(file.match, BESIDE_CONFIG))]
    return list(dict.fromkeys(chosen))
