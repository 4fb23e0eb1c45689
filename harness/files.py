"""Inputs and results as bytes, made and read by numpy and the safetensors package."""

import io
import json
import os
import struct
import tarfile

import ml_dtypes
import numpy as np
import safetensors

FLOATS = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8_e4m3": ml_dtypes.float8_e4m3fn,
    "f8_e5m2": ml_dtypes.float8_e5m2,
}
STORED = (
    {name.upper(): dtype for name, dtype in FLOATS.items()}
    | {
        f"{kind.upper()}{8 * size}": np.dtype(f"{kind}{size}")
        for kind in "iu"
        for size in (1, 2, 4, 8)
    }
    | {"BOOL": np.bool_}
)
STORED_NAMES = {np.dtype(dtype): name for name, dtype in STORED.items()}


def npy(array, **keywords):
    out = io.BytesIO()
    np.lib.format.write_array(out, array, **keywords)
    return out.getvalue()


def framed(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def pack(tensors, metadata=None):
    """safetensors with the tensors in the order given, and so not always aligned."""
    header, end = {"__metadata__": metadata} if metadata else {}, 0
    for name, array in tensors.items():
        header[name] = {
            "dtype": STORED_NAMES[array.dtype],
            "shape": array.shape,
            "data_offsets": [end, end := end + array.nbytes],
        }
    return framed(header, b"".join(array.tobytes() for array in tensors.values()))


def unpack(blob):
    return {
        name: np.frombuffer(entry["data"], STORED[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in safetensors.deserialize(blob)
    }


def header_of(blob):
    return json.loads(blob[8 : 8 + struct.unpack_from("<Q", blob)[0]])


def body_of(value):
    if isinstance(value, np.ndarray):
        return npy(value) if value.dtype.isbuiltin != 2 else pack({"tensor": value})
    return pack(value) if isinstance(value, dict) else value


def weights(*shape, seed=0):
    """Heavy-tailed, as trained weights are."""
    return np.asarray(np.random.default_rng(seed).standard_t(6, shape) * 0.02, np.float32)


def tar(named, **keywords):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", **keywords) as archive:
        for name, data in named.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return out.getvalue()


def untar(blob):
    with tarfile.open(fileobj=io.BytesIO(blob)) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def hollow(path, rows, cols=1 << 20):
    """A safetensors file of zeros that takes no room on disk."""
    size = rows * cols * 4
    header = framed({"w": {"dtype": "F32", "shape": [rows, cols], "data_offsets": [0, size]}})
    path.write_bytes(header)
    os.truncate(path, len(header) + size)
    return path
