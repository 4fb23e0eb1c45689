"""The rows of a data set or a file, one at a time, so that only those that are used are read."""

import gzip
import json
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .ids import KINDS

PIECE_CHARACTERS, LONGEST_RECORD = 1 << 16, 64 << 20
# A list of messages is a record itself, as on a line of its own.
ARRAY_OF_RECORDS = re.compile(r'\s*\[(?!\s*\{\s*"(role|content|from|value)")')
BETWEEN_RECORDS = re.compile(r"[\s,\]\ufeff]*")


def rows_of(value: Any) -> Iterator[Any]:
    """Of a list, a data set of datasets or torch, a table, or a dict of splits or of columns."""
    if isinstance(value, Mapping):
        return rows_of_dict(value)
    if hasattr(value, "itertuples"):  # pandas would give the names of the columns
        return rows_of_dict(dict(value.items()))
    if hasattr(value, "to_batches"):
        return rows_of_batches(value.to_batches())
    if type(value).__module__.startswith(("datasets.", "pandas.")):
        return map(plain, value)
    if isinstance(value, Iterable):
        return iter(value)
    if hasattr(value, "__getitem__") and hasattr(value, "__len__"):  # as torch's data sets
        return (value[i] for i in range(len(value)))
    raise TypeError(f"`text` must be {KINDS}, not {reprlib.repr(value)}")


def is_data_set(value: Any) -> bool:
    return hasattr(value, "with_format") and hasattr(value, "features")


def rows_of_dict(named: Mapping[Any, Any]) -> Iterator[Any]:
    if named and all(map(is_data_set, named.values())):
        splits = [name for name in named if str(name).startswith("train")] or list(named)
        if "train" not in named and len(splits) > 1:
            raise ValueError(f"`text` has the splits {list(map(str, named))}; give one of them")
        return rows_of(named["train" if "train" in named else splits[0]])
    if any(isinstance(v, str | Mapping) or not isinstance(v, Iterable) for v in named.values()):
        raise TypeError("`text` is a dict, but not of columns or splits; put one row in a list")
    rows = zip(*named.values(), strict=True)
    return (plain(dict(zip(named, row, strict=True))) for row in rows)


def rows_of_batches(batches: Iterable[Any]) -> Iterator[Any]:
    return (plain(row) for batch in batches for row in batch.to_pylist())


def plain(value: Any, is_row: bool = True) -> Any:
    """With lists for arrays, and no nulls within a cell. Arrow gives each object every key that any
    has, and a template takes a key for a value."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {k: plain(x, False) for k, x in value.items() if is_row or x is not None}
    return [plain(x, False) for x in value] if isinstance(value, list) else value


def rows_of_parquet(path: Path) -> Iterator[Any]:
    try:
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise ImportError(f"reading {path} needs pyarrow; run `pip install pyarrow`") from None
    with ParquetFile(path) as file:
        yield from rows_of_batches(file.iter_batches(256))


def rows_of_saved(path: Path) -> Iterator[Any]:
    from datasets import load_from_disk

    return rows_of(load_from_disk(str(path)))


def rows_of_json(path: Path) -> Iterator[Any]:
    """Of JSON Lines or of one array, in UTF-8."""
    decoder, text, at, line = json.JSONDecoder(), "", 0, 1
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as file:
        text = file.read(PIECE_CHARACTERS)
        if array := ARRAY_OF_RECORDS.match(text):
            at = array.end()
        while True:
            at = BETWEEN_RECORDS.match(text, at).end()  # type: ignore[union-attr]
            try:
                row, at = decoder.raw_decode(text, at)
                yield row
            except json.JSONDecodeError as error:
                rest = text[at:]
                more = len(rest) < LONGEST_RECORD and file.read(max(PIECE_CHARACTERS, len(rest)))
                if not more and rest:
                    place = f"line {line + error.lineno - 1} of {path}"
                    raise ValueError(f"{place} is not JSON: {error.msg}") from None
                if not more:
                    return
                text, at, line = rest + more, 0, line + text.count("\n", 0, at)
