"""The files that a path stands for.

Of a folder, only what a loader reads is sent, with the names of the rest. The server then
makes the choice again, and its warnings name what was left out. globs.json has the server's lists.
"""

import json
import os
import re
from fnmatch import fnmatchcase
from importlib import resources
from pathlib import Path
from typing import Any

CONFIG, CARD, LEFT_OUT = "config.json", "README.md", ".left_out.json"
ADAPTER_CONFIG, ADAPTERS = "adapter_config.json", ["adapter_model.safetensors", "adapter_model.bin"]
MOST_CARD_BYTES, MOST_DEPTH = 16 << 20, 3

GLOBS = json.loads(resources.files("quantd").joinpath("globs.json").read_bytes())
WEIGHTS = GLOBS["weights"]  # The first kind that is there is the model.
ANY_WEIGHTS, SETTINGS = GLOBS["weights_files"], GLOBS["settings_files"]
UNSENT_FOLDERS = GLOBS["ignored_folders"] + GLOBS["training_folders"] + GLOBS["export_folders"]
UNSENT_FILES = GLOBS["ignored_files"] + GLOBS["training_files"]
SAVED_WEIGHTS = ["model*.safetensors", "pytorch_model*.bin", "*model*.index*.json", *ADAPTERS]
MODULES = ["*[0-9]_[A-Z]*/*", "*[0-9]_[A-Z]*/*[0-9]_[A-Z]*/*"]  # of sentence-transformers
IMPORT = r"(?m)^[ \t]*from[ \t]*(\.+[\w-][\w.-]*|\.[^(#\n]*(?:\([^)]*)?)"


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


def read_json(file: Path) -> Any:
    """None if it is not JSON, which the server reports."""
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError):
        return None


def deepspeed_among(folder: Path, names: list[str]) -> list[str]:
    """The states of the step that `latest` names, or else of the last one."""
    states = [name for name in names if matches(name, "*/mp_rank_00_model_states.pt")]
    step = (folder / "latest").read_text().strip() if (folder / "latest").is_file() else None
    states.sort(key=lambda name: (name.split("/")[0] == step, len(name), name))
    return states[-1:]


def weights_among(folder: Path, names: list[str]) -> list[str]:
    config = read_json(folder / CONFIG)
    if isinstance(config, dict) and config.get("transformers_weights") in names:
        return [config["transformers_weights"]]
    is_adapter = CONFIG not in names and has_adapter(names)
    for glob in ADAPTERS if is_adapter else WEIGHTS:
        wants_adapter = glob.startswith("adapter_")
        if found := [
            n for n in names if matches(n, glob) and matches(n, "adapter_model.*") == wants_adapter
        ]:
            return found
    return deepspeed_among(folder, names) or [name for name in names if matches(name, "*.onnx")]


def has_adapter(names: list[str]) -> bool:
    return ADAPTER_CONFIG in names and any(name in names for name in ADAPTERS)


def modules_named(value: Any) -> list[str]:
    """Of each MODULE.CLASS in it that is not of another repository."""
    if isinstance(value, str):
        return [] if "--" in value else [value.rpartition(".")[0]]
    members = (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    )
    return [module for member in members for module in modules_named(member)]


def code_among(folder: Path, names: list[str], settings: list[str]) -> list[str]:
    """The files that the settings name as custom code, and those that these import."""
    texts: list[str] = []
    code: list[str] = []
    for name in settings:
        read = read_json(folder / name) if matches(name, "*config.json", "modules.json") else None
        keys = ["type"] if isinstance(read, list) else ["auto_map", "custom_pipelines"]
        for each in read if isinstance(read, list) else [read]:
            texts += modules_named([each.get(key) for key in keys if isinstance(each, dict)])
    while True:
        words = set(re.findall(r"[\w-]+", " ".join(texts)))
        found = [
            name
            for name in names
            if name.endswith(".py")
            and name not in code
            and words.issuperset(name.removesuffix(".py").removesuffix("/__init__").split("/"))
        ]
        if not found:
            return code
        code += found
        for name in found:
            texts += re.findall(IMPORT, (folder / name).read_text("utf-8-sig", "replace"))


def is_of_module(name: str, names: list[str]) -> bool:
    folder, _, base = name.rpartition("/")
    is_only_copy = base == "pytorch_model.bin" and f"{folder}/model.safetensors" not in names
    is_read = is_only_copy or matches(base, "model.safetensors", "*config.json", *SETTINGS)
    return "modules.json" in names and matches(name, *MODULES) and is_read


def extras_among(folder: Path, names: list[str]) -> list[str]:
    """What loaders read beside the weights, and the licence."""
    chosen = [
        name
        for name in names
        if matches(name, *SETTINGS, "additional_chat_templates/*.jinja")
        or (matches(name, "*_tokenizer/*") and matches(name.partition("/")[2], *SETTINGS))
        or is_of_module(name, names)
    ]
    return chosen + code_among(folder, names, chosen)


def weights_named(file: Path) -> list[str]:
    """The weights that a file stands for, if it was saved with a config beside it."""
    config = ADAPTER_CONFIG if file.name in ADAPTERS else CONFIG
    if not matches(file.name, *SAVED_WEIGHTS) or not file.with_name(config).is_file():
        return []
    if not matches(file.name, "*-[0-9]*-of-[0-9]*"):
        return [file.name]
    whole = weights_among(file.parent, names_in(file.parent))
    return whole if any(file in with_companions(file.parent / name) for name in whole) else []


def folder_of(path: Path) -> Path | None:
    """The model folder that a path is, or that it stands for."""
    return (
        path if path.is_dir() else path.parent if path.is_file() and weights_named(path) else None
    )


def files_of(path: Path, as_model: bool = False) -> tuple[dict[str, Path], list[str]]:
    """The files to send, by the names to send them under, and the names of those left out.

    With `as_model`, weights that lie beside their config stand for the folder with those weights.
    """
    named = weights_named(path) if as_model and path.is_file() else []
    if not path.is_dir() and not named:
        return {
            file.relative_to(path.parent).as_posix(): file for file in with_companions(path)
        }, []
    folder = path.parent if named else path
    names = names_in(folder)
    usable = [
        name
        for name in names
        if (folder / name).is_file() and not matches(Path(name).name, *UNSENT_FILES)
    ]
    weights = named or weights_among(folder, usable)
    reads_adapter = any(name in ADAPTERS for name in weights)
    if has_adapter(usable) and not reads_adapter and not named:
        raise ValueError(
            f"{folder} holds both a model and a LoRA adapter, which may or may not be merged into "
            f"it; name its '{weights[-1]}' for the model as it is, and to merge the adapter also "
            "give its adapter_model file as `adapter`"
        )
    files = [each for name in weights for each in with_companions(folder / name)]
    if CONFIG in usable or reads_adapter:
        files += [folder / name for name in extras_among(folder, usable)]
        files += [folder / name for name in usable if reads_adapter and name == ADAPTER_CONFIG]
        card = folder / CARD
        if card.is_file() and os.access(card, os.R_OK) and card.stat().st_size <= MOST_CARD_BYTES:
            files.append(card)
    if "latest" in names and weights == deepspeed_among(folder, usable) != []:
        files.append(folder / "latest")
    sent = {file.relative_to(folder).as_posix(): file for file in files}
    left_out = [name for name in names if name not in sent]
    # With other files there, the server can tell what to do about it.
    if not left_out and not weights:
        raise FileNotFoundError(
            f"{folder} holds no safetensors, PyTorch, GGUF, ONNX or NumPy weights"
        )
    return sent, left_out
