"""The files that paths given as `text` stand for. Of a folder, they are those that the server would
take from a reference to it."""

import os
import re
import reprlib
from pathlib import Path
from typing import Any

from .templates import HUB_NAME

TEXT = r".*\.((txt|md|jsonl|ndjson|json|csv|tsv|npy)(\.gz)?|parquet)"
TABLE = r".*\.(parquet|arrow)"
METADATA = (
    r"readme.*|licen[cs]e([-_].*)?\..*|(config|state)\.json|(copying|notice|citation|changelog|"
    r"requirements|metadata|dataset_infos?|dataset_dict|croissant|(md5|sha.*)sums?)\..*"
)
SPLIT = r"(.*[-._ 0-9/])?({})[-._ 0-9/].*"
TRAIN = SPLIT.format("train|training")
HELD_OUT = SPLIT.format("test|testing|eval|evaluation|validation|valid|val|dev")
FEW_FILES, MOST_FILES, ENOUGH_BYTES = 64, 512, 16 << 20
# Beside this many times their bytes of Parquet or Arrow, text files only describe it.
DWARFED = 100


def fits(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(pattern, name, re.IGNORECASE))


def is_path(item: Any) -> bool:
    """For an item of a list. A mistyped name must not pass for a very short document."""
    if not isinstance(item, str):
        return isinstance(item, os.PathLike)
    is_name = (fits(TEXT, item) or item.startswith("hf://")) and " " not in item
    return is_name or os.path.exists(os.path.expanduser(item))


def is_saved_data_set(path: Path) -> bool:
    """Whether `save_to_disk` of the datasets library wrote this folder."""
    is_one_split = (path / "state.json").is_file() and any(path.glob("*.arrow"))
    return is_one_split or (path / "dataset_dict.json").is_file()


def files_at(given: str | os.PathLike[str]) -> dict[str, Path]:
    """By the names to send them under. A string is never taken for the text itself, or a mistyped
    path would calibrate a model."""
    name = os.fspath(given)
    if re.match(r"\w+://", name):
        raise ValueError("a reference must be the only `text`; give it alone, not in a list")
    path = os.path.expanduser(name) if "\0" not in name else ""
    if os.path.isfile(path) or (os.path.isdir(path) and is_saved_data_set(Path(path))):
        return {Path(path).name: Path(path)}
    if os.path.isdir(path):
        return {file.relative_to(path).as_posix(): file for file in spread(texts_in(Path(path)))}
    advice = "to send the text itself, put it in a list"
    if re.fullmatch(HUB_NAME, name) and not fits(TEXT, name):
        advice = f"for a data set on the Hub, write 'hf://datasets/{name}'"
    raise FileNotFoundError(
        f"`text` is {reprlib.repr(name)}, which is neither a file nor a reference; {advice}"
    )


def without_notes(files: list[Path]) -> list[Path]:
    """Arrow counts toward the data, but only a folder of `save_to_disk` is read as that."""
    tables = [file for file in files if fits(TABLE, file.name)]
    others = [file for file in files if not fits(TABLE, file.name)]
    data, notes = (sum(file.stat().st_size for file in each) for each in (tables, others))
    kept = tables if notes < data // DWARFED else files
    if files and not (kept := [file for file in kept if fits(TEXT, file.name)]):
        raise ValueError(f"{tables[0].parent} holds Arrow; load it with `datasets`, and give that")
    return kept


def texts_in(folder: Path) -> list[Path]:
    found, pattern = [], f"{TEXT}|{TABLE}"
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__"))]
        wanted = (n for n in files if n[0] != "." and fits(pattern, n) and not fits(METADATA, n))
        found += [path for name in wanted if (path := Path(parent, name)).stat().st_size]
    if not (found := without_notes(found)):
        raise FileNotFoundError(
            f"{folder} holds no text; its files must end in .txt, .md, .jsonl, .json, .csv, .tsv, "
            ".npy or .parquet"
        )
    names = {path: path.relative_to(folder).as_posix() for path in found}
    kept = [p for p, name in names.items() if fits(TRAIN, name) or not fits(HELD_OUT, name)]
    return sorted(kept or found, key=names.__getitem__)


def spread(files: list[Path]) -> list[Path]:
    """Of many files, enough at even steps."""
    count = min(len(files), FEW_FILES)
    while True:
        taken = [files[i * len(files) // count] for i in range(count)]
        has_enough = sum(file.stat().st_size for file in taken) >= ENOUGH_BYTES
        if has_enough or count >= min(len(files), MOST_FILES):
            return taken
        count = min(len(files), 2 * count)
