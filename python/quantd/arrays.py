"""NumPy arrays and torch tensors to safetensors, a piece at a time, and back.

header length (u64)  header (JSON: name -> dtype, shape, data_offsets)  values, row-major
"""

import importlib
import io
import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np

PIECE_BYTES = 4 << 20  # the most that is copied at once
# NumPy, ml_dtypes and torch agree on the names.
NATIVE = (
    {f"float{bits}": f"F{bits}" for bits in (16, 32, 64)}
    | {
        f"{kind}{bits}": f"{kind[0].upper()}{bits}"
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    }
    | {"bool": "BOOL", "complex64": "C64"}
)
CODES = NATIVE | {
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float8_e8m0fnu": "F8_E8M0",
}
NAMES = {code: name for name, code in CODES.items()}


def is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def dtype_of(x: Any) -> str:
    return str(x.dtype).removeprefix("torch.") if is_torch(x) else str(x.dtype.name)


def checked(name: Any, x: Any) -> Any:
    if not isinstance(name, str) or name == "__metadata__":
        raise TypeError(f"{name!r} cannot be a tensor's name")
    if is_torch(x):
        faults = {
            "is on the meta device, and has no values": x.is_meta,
            "is sparse or nested; make it dense": x.is_nested or str(x.layout) != "torch.strided",
            "is sharded; gather it with full_tensor()": hasattr(x, "full_tensor"),
        }
        if fault := next((fault for fault, found in faults.items() if found), None):
            raise TypeError(f"{name!r} {fault}")
        x = x.detach()
    elif isinstance(x, list | tuple):
        x = np.asarray(x, np.float32)
    elif hasattr(x, "__array__"):
        x = np.asarray(x)
    else:
        raise TypeError(f"{name!r} is a {type(x).__name__}, not an array or a tensor")
    if dtype_of(x) not in CODES:
        raise TypeError(f"{name!r} has the dtype {dtype_of(x)}, which quantd does not read")
    return x


def pieces(x: Any) -> Iterator[memoryview]:
    if x.nbytes > PIECE_BYTES:
        rows = PIECE_BYTES // (x.nbytes // len(x))
        for at in range(0, len(x), rows or 1):
            yield from pieces(x[at : at + rows] if rows else x[at])
    elif x.nbytes and is_torch(x):
        torch = sys.modules["torch"]
        flat = np.empty(x.nbytes, np.uint8)  # glibc is poor at reusing torch's aligned blocks
        torch.from_numpy(flat).view(x.dtype).view(x.shape).copy_(x.cpu())
        yield flat.data
    elif x.nbytes:
        little = x.dtype.newbyteorder("<") if x.dtype.byteorder == ">" else x.dtype
        yield np.ascontiguousarray(x, little).reshape(-1).view(np.uint8).data


class Encoded(io.RawIOBase):
    """A file that is made as it is read. It seeks only to its ends, for its size or a retry."""

    def __init__(self, named: Mapping[Any, Any]) -> None:
        self._tensors = {name: checked(name, x) for name, x in named.items()}
        header, end = {}, 0
        for name, x in self._tensors.items():
            offsets = [end, end := end + x.nbytes]
            header[name] = {"dtype": CODES[dtype_of(x)], "shape": x.shape, "data_offsets": offsets}
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        self._head = len(text).to_bytes(8, "little") + text
        self._size = len(self._head) + end
        self.seek(0)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if offset or whence == io.SEEK_CUR:
            raise io.UnsupportedOperation("seek")
        at_end = whence == io.SEEK_END
        self._at, self._piece = self._size * at_end, memoryview(b"" if at_end else self._head)
        self._rest = (piece for x in self._tensors.values() if not at_end for piece in pieces(x))
        return self._at

    def tell(self) -> int:
        return self._at

    def readinto(self, buffer: Any) -> int:
        piece = self._piece or next(self._rest, self._piece)
        count = min(len(buffer), len(piece))
        buffer[:count], self._piece = piece[:count], piece[count:]
        self._at += count
        return count


def decode(data: memoryview, framework: Literal["numpy", "torch"]) -> dict[str, Any]:
    """The arrays are views of `data`, where it is aligned."""
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(bytes(data[8:start]))
    header.pop("__metadata__", None)
    made = {}
    for name, entry in header.items():
        first, end = entry["data_offsets"]
        raw, dtype = np.asarray(data[start + first : start + end]), NAMES[entry["dtype"]]
        if framework == "torch":
            torch = importlib.import_module("torch")
            kind = getattr(torch, dtype)
            bits = np.require(raw.view(f"i{kind.itemsize}"), requirements="A")
            made[name] = torch.from_numpy(bits.reshape(entry["shape"])).view(kind)
        else:
            kind = (
                dtype if dtype in NATIVE else getattr(importlib.import_module("ml_dtypes"), dtype)
            )
            made[name] = np.require(raw.view(kind), requirements="A").reshape(entry["shape"])
    return made
