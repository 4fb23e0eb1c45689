"""libggml's own quantizers, as llama-quantize runs them."""

import ctypes
import sys
from ctypes import c_int64, c_void_p
from pathlib import Path

import numpy as np

from bench.library import Array

GGML = ctypes.CDLL(str(Path(sys.prefix) / "lib" / "libggml-base.so"))
GGML.ggml_quantize_chunk.restype = ctypes.c_size_t
TYPES = {"q8_0": 8, "q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7}


def quantize(x: Array, out: Array, scheme: str) -> Array:
    """Returns the part of `out` that holds the blocks."""
    pointers = c_void_p(x.ctypes.data), c_void_p(out.ctypes.data)
    return out[
        : GGML.ggml_quantize_chunk(TYPES[scheme], *pointers, *map(c_int64, (0, *x.shape)), None)
    ]


def dequantize(blocks: Array, scheme: str, count: int) -> Array:
    values = np.empty(count, np.float32)
    decode = getattr(GGML, f"dequantize_row_{scheme}")
    decode(c_void_p(blocks.ctypes.data), c_void_p(values.ctypes.data), c_int64(count))
    return values
