"""Token ids, from the shapes that tokenizers and data sets give them in."""

import io
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

KINDS = "paths, a reference, a data set, or a list of strings, of chats or of token ids"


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
