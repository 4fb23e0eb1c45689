"""libggml's own quantizers, as llama-quantize runs them."""

import ctypes
import sys
from ctypes import c_int64, c_void_p
from pathlib import Path

import numpy as np

from bench.library import Array

GGML = ctypes.CDLL(str(Path(sys.prefix) / "lib" / "libggml-base.so"))
GGML.ggml_quantize_chunk.restype = ctypes.c_size_t
BLOCKS = {"q8_0": 8, "q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7}
K_QUANTS = {"q2_k": 10, "q3_k": 11, "q4_k": 12, "q5_k": 13, "q6_k": 14, "iq4_nl": 20, "iq4_xs": 23}
CODEBOOKS = {
    "iq1_s": 19,
    "iq1_m": 29,
    "iq2_xxs": 16,
    "iq2_xs": 17,
    "iq2_s": 22,
    "iq3_xxs": 18,
    "iq3_s": 21,
}
# Those for which quantd can give libggml's own bytes.
PLAIN = BLOCKS | {"tq1_0": 34, "tq2_0": 35, "mxfp4": 39, "q1_0": 41}
TYPES = BLOCKS | K_QUANTS | CODEBOOKS | PLAIN | {"nvfp4": 40}


def quantize(x: Array, out: Array, scheme: str, importance: Array | None = None) -> Array:
    """Returns the part of `out` that holds the blocks."""
    pointers = c_void_p(x.ctypes.data), c_void_p(out.ctypes.data)
    if importance is None and scheme in CODEBOOKS:  # some of which abort without any
        importance = np.ones(x.shape[1], "f4")
    weights = None if importance is None else c_void_p(importance.ctypes.data)
    return out[
        : GGML.ggml_quantize_chunk(TYPES[scheme], *pointers, *map(c_int64, (0, *x.shape)), weights)
    ]


def dequantize(blocks: Array, scheme: str, count: int) -> Array:
    values = np.empty(count, np.float32)
    decode = getattr(GGML, f"dequantize_row_{scheme.replace('_k', '_K')}")
    decode(c_void_p(blocks.ctypes.data), c_void_p(values.ctypes.data), c_int64(count))
    return values
