"""The arithmetic of docs/schemes.md and the layouts of docs/formats.md, stated in numpy."""

import math
import re

import numpy as np

F32 = np.finfo(np.float32)


def as_rows(x):
    return x.reshape(-1, x.shape[-1] if x.ndim else 1)


def units_of(shape, granularity, axis=0, group_size=None):
    """For each value, the index of its scale."""
    index = np.arange(math.prod(shape)).reshape(shape)
    if granularity == "tensor":
        return np.zeros_like(index)
    if granularity == "channel":
        return np.indices(shape)[axis]
    cols = as_rows(index).shape[1]
    return index // cols * -(-cols // group_size) + index % cols // group_size


def units_in(tensor):
    """The same, for a tensor's JSON."""
    return units_of(
        tuple(tensor["shape"]), tensor["granularity"], tensor.get("axis"), tensor.get("group_size")
    )


def per_unit(function, x, units):
    """The function's reduction over each unit, starting from zero."""
    result = np.zeros(units.max() + 1, x.dtype)
    function.at(result, units.ravel(), x.ravel())
    return result


def code_range(scheme):
    unsigned, bits = re.fullmatch(r"(u?)int(\d+)", scheme).groups()
    levels = 1 << int(bits)
    return (0, levels - 1) if unsigned else (-levels // 2, levels // 2 - 1)


def fit(low, high, scheme, symmetric):
    lowest, highest = code_range(scheme)
    low, high = np.minimum(low, 0, dtype="f4"), np.maximum(high, 0, dtype="f4")
    if symmetric:
        scales = np.maximum(-low, high) / np.float32((highest - lowest) // 2)
    else:
        scales = np.minimum((high.astype("f8") - low) / (highest - lowest), F32.max).astype("f4")
    scales = np.where(low == high, np.float32(1), np.maximum(scales, F32.tiny))
    if symmetric:
        return scales, np.full(scales.shape, (lowest + highest + 1) // 2)
    zero_points = np.clip(lowest - np.rint(low / scales), lowest, highest).astype(int)
    return scales, np.where(low == high, 0, zero_points)


def minmax(x, units, scheme, symmetric):
    return fit(per_unit(np.minimum, x, units), per_unit(np.maximum, x, units), scheme, symmetric)


def encode(x, units, scheme, scales, zero_points):
    with np.errstate(over="ignore"):
        steps = np.rint(x / np.asarray(scales, "f4")[units]).astype("f8")
    return np.clip(steps + np.asarray(zero_points)[units], *code_range(scheme)).astype(int)


def decode(codes, units, scales, zero_points):
    with np.errstate(over="ignore"):
        steps = (codes - np.asarray(zero_points)[units]).astype("f4")
        return np.clip(steps * np.asarray(scales, "f4")[units], F32.min, F32.max)


def pack_bits(codes, bits):
    spread = (as_rows(codes)[..., None] >> np.arange(bits) & 1).astype("u1")
    return np.packbits(spread.reshape(len(spread), -1), axis=1, bitorder="little")


def stored_codes(codes, scheme):
    lowest, highest = code_range(scheme)
    bits = (highest - lowest).bit_length()
    if bits in (8, 16):
        return codes.astype(f"{'i' if lowest else 'u'}{bits // 8}")
    return pack_bits(codes, bits)


def decode_entries(entries, tensor):
    """An affine tensor's values, from a result's entries and the tensor's JSON."""
    name, shape, bits = tensor["name"], tensor["shape"], tensor["bits"]
    lowest, highest = code_range(tensor["scheme"])
    codes = entries[f"{name}.qdata"]
    if bits not in (8, 16):
        spread = np.unpackbits(codes, axis=1, count=shape[-1] * bits, bitorder="little")
        codes = spread.reshape(-1, bits) @ (1 << np.arange(bits))
        codes = (codes ^ -lowest) + lowest
    scales = entries[f"{name}.scales"].ravel()
    middle = np.full(scales.shape, (lowest + highest + 1) // 2)
    zero_points = entries.get(f"{name}.zero_points", middle).ravel()
    return decode(codes.astype(int).reshape(shape), units_in(tensor), scales, zero_points)


def stats(x, decoded):
    x, decoded = x.astype("f4").astype("f8"), decoded.astype("f8")
    error = np.abs(x - decoded)
    noise = np.sum(error**2)
    return {
        "rmse": math.sqrt(noise / x.size),
        "max_error": error.max(),
        "mean_error": error.mean(),
        "sqnr_db": 10 * math.log10(np.sum(x**2) / noise) if noise and x.any() else None,
        "sparsity": np.mean(decoded == 0),
    }


def assert_stats(reported, x, decoded):
    for name, expected in stats(x, decoded).items():
        if expected is None:
            assert reported[name] is None
        else:
            slack = 1e-4 if name == "sqnr_db" else 0
            assert math.isclose(reported[name], expected, rel_tol=1e-5, abs_tol=slack), name
