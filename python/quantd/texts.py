"""What a caller gives as `text`, as a file that the server reads."""

import io
import json
import os
import reprlib
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

KINDS = "a path, a reference, a list of strings, or integer token ids"


def text_file(value: Any, opened: ExitStack) -> tuple[str, Any]:
    """Its name and its content. The server tells the kind of text by both."""
    if isinstance(value, bytes):
        return "text", value
    if isinstance(value, str | os.PathLike):
        path = checked_path(value)
        return os.path.basename(path), opened.enter_context(open(path, "rb"))  # noqa: SIM115
    if isinstance(value, Mapping):
        return "text.npy", npy_of(unpadded(value))
    if not isinstance(value, Iterable):
        raise TypeError(f"`text` must be {KINDS}, not {reprlib.repr(value)}")
    items = listed(value)
    if items and all(isinstance(item, str) for item in items):
        return "text.jsonl", "".join(json.dumps({"text": item}) + "\n" for item in items).encode()
    return "text.npy", npy_of(flat(items))


def checked_path(value: str | os.PathLike[str]) -> str:
    """A string is never taken for the text itself, or a mistyped path would calibrate a model."""
    path = os.path.expanduser(value) if "\0" not in os.fspath(value) else ""
    if os.path.isdir(path):
        raise IsADirectoryError(f"`text` must be one file, and {path} is a folder")
    if not os.path.isfile(path):
        raise FileNotFoundError(
            f"`text` is {reprlib.repr(os.fspath(value))}, which is neither a file nor a reference; "
            "to send the text itself, put it in a list"
        )
    return path


def listed(value: Any) -> list[Any]:
    items = value.tolist() if hasattr(value, "tolist") else value
    return list(items) if isinstance(items, Iterable) else [items]


def flat(value: Any) -> list[int]:
    """Rows follow one another, as the server reads them, so their lengths may differ."""
    ids = []
    for item in listed(value):
        if type(item) is int:
            ids.append(item)
        elif isinstance(item, list | tuple) or hasattr(item, "tolist"):
            ids += flat(item)
        else:
            raise TypeError(f"`text` must be {KINDS}, but it holds {reprlib.repr(item)}")
    return ids


def unpadded(encoded: Mapping[Any, Any]) -> list[int]:
    """The ids in what a tokenizer of transformers returns."""
    if "input_ids" not in encoded:
        raise TypeError(f"`text` must be {KINDS}; a dict needs `input_ids`")
    ids = flat(encoded["input_ids"])
    if encoded.get("attention_mask") is None:
        return ids
    import numpy as np

    mask = np.concatenate([np.ravel(row) for row in listed(encoded["attention_mask"])])
    if len(mask) != len(ids):
        raise ValueError(
            f"`text` has {len(ids)} `input_ids` and an `attention_mask` of {len(mask)}"
        )
    return [id for id, attended in zip(ids, mask, strict=True) if attended]


def npy_of(ids: list[int]) -> bytes:
    if not ids:
        raise ValueError("`text` is empty")
    import numpy as np

    out = io.BytesIO()
    np.save(out, np.array(ids, "<i8"))
    return out.getvalue()
