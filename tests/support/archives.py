"""Zip archives, and PyTorch checkpoints assembled opcode by opcode, without PyTorch."""

import io
import pickle
import struct
import zipfile

import numpy as np

STORAGES = {"f4": "FloatStorage", "f2": "HalfStorage", "i8": "LongStorage"}


def npz(arrays, save=np.savez_compressed):
    out = io.BytesIO()
    save(out, **arrays)
    return out.getvalue()


def zipped(members, method=zipfile.ZIP_STORED):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", method, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return out.getvalue()


def with_entry(archive, offset, layout, value):
    """Changes one field of the last entry in the directory."""
    changed = bytearray(archive)
    struct.pack_into(layout, changed, archive.rindex(b"PK\1\2") + offset, value)
    return bytes(changed)


def ops(value):
    """The opcodes that push a value. Bytes are opcodes already."""
    match value:
        case bytes():
            return value
        case str():
            return pickle.BINUNICODE + struct.pack("<I", len(value.encode())) + value.encode()
        case dict():
            return b"}(" + b"".join(ops(key) + ops(item) for key, item in value.items()) + b"u"
        case list():
            return b"](" + b"".join(map(ops, value)) + b"e"
        case tuple():
            return b"(" + b"".join(map(ops, value)) + b"t"
    return pickle.dumps(value, 2)[2:-1]


def named(path):
    return b"c%s\n%s\n" % tuple(path.encode().rsplit(b".", 1))


def call(path, *arguments):
    return named(path) + ops(arguments) + pickle.REDUCE


def tensor(shape, strides, offset=0, *more, key="0", dtype="f4"):
    storage = ops(("storage", named(f"torch.{STORAGES[dtype]}"), key, "cpu", 0)) + pickle.BINPERSID
    return call(
        "torch._utils._rebuild_tensor_v2", storage, offset, shape, strides, False, {}, *more
    )


def checkpoint(value, *storages, method=zipfile.ZIP_STORED, **records):
    members = {"data.pkl": b"\x80\2" + ops(value) + pickle.STOP, **records}
    members |= {f"data/{key}": array.tobytes() for key, array in enumerate(storages)}
    return zipped({f"model/{name}": data for name, data in members.items()}, method)
