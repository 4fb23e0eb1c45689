"""libquantd through ctypes: a whole job, from options to result, in memory."""

import ctypes
import json
import struct
from ctypes import POINTER, Structure, byref, c_bool, c_char, c_char_p, c_int, c_size_t, c_uint64
from ctypes import c_void_p as pointer
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
QUANTIZE, OBSERVE, FIT = 1, 4, 8


class Error(Structure):
    _fields_ = [("code", c_char_p), ("detail", c_char * 512)]


class File(Structure):
    _fields_ = [("name", c_char_p), ("size", c_uint64), ("memory", c_char_p), ("rest", pointer * 3)]


class Sink(Structure):
    _fields_ = [("memory", pointer), ("rest", pointer * 3)]


class Guides(Structure):
    _fields_ = [("ranges", pointer * 2), ("importance_file", POINTER(File)), ("rest", pointer)]


class Runner(Structure):
    _fields_ = [("isa", c_char_p), ("threads", c_int), ("rest", pointer * 4)]


LIBRARY = ctypes.CDLL("build/libquantd.so")
LIBRARY.qd_isa_name.restype = c_char_p
LIBRARY.qd_plan_bytes.restype = c_uint64
ISA: str = LIBRARY.qd_isa_name(c_size_t(0)).decode()


def call(name: str, result: Any, *arguments: Any) -> Any:
    function, error = getattr(LIBRARY, f"qd_{name}"), Error()
    function.restype = result
    value = function(*arguments, byref(error))
    if not value:
        raise RuntimeError(error.detail.decode())
    return value


def make(name: str, *arguments: Any) -> Any:
    return call(name, POINTER(c_char), *arguments)


def options_for(operation: int, options: dict[str, Any]) -> Any:
    made = make("options_new", operation, None)
    call("options_set_json", c_bool, made, json.dumps(options).encode())
    return made


def open_array(x: Array, operation: int, options: dict[str, Any]) -> tuple[Any, Any]:
    parsed = options_for(operation, options | {"dtype": x.dtype.name, "shape": x.shape})
    file = File(b"x", x.nbytes, x.ctypes.data)
    return parsed, make("checkpoint_open", byref(file), c_size_t(1), parsed)


def guides_for(importance: Array) -> Any:
    """One vector, as llama-imatrix's .dat form holds it."""
    data = struct.pack("<ii6sii", 1, 6, b"tensor", 1, importance.size) + importance.tobytes()
    file = File(b"importance", len(data), data)
    return byref(Guides(importance_file=ctypes.pointer(file)))


def quantize(
    x: Array,
    out: Array,
    threads: int = 1,
    isa: str = ISA,
    importance: Array | None = None,
    **options: Any,
) -> Array:
    """Opens, plans and runs. Returns the part of `out` that holds the result."""
    runner = byref(Runner(isa.encode(), threads))
    parsed, checkpoint = open_array(x, QUANTIZE, options)
    guides = None if importance is None else guides_for(importance)
    plan = make("plan_quantize", checkpoint, parsed, guides, runner)
    size = LIBRARY.qd_plan_bytes(plan)
    assert size <= out.nbytes
    call("plan_run", c_bool, plan, byref(Sink(out.ctypes.data)), runner)
    LIBRARY.qd_plan_free(plan)
    LIBRARY.qd_checkpoint_free(checkpoint)
    LIBRARY.qd_options_free(parsed)
    return out[:size]


def calibrate(x: Array, **options: Any) -> Any:
    """Observes one batch, and gets its scales."""
    parsed, checkpoint = open_array(x, OBSERVE, {})
    empty, wanted = make("calibration_new", parsed), options_for(FIT, options)
    observed = make("calibration_observe", empty, checkpoint, None)
    text = make("calibration_json", observed, wanted, None)
    answer = json.loads(ctypes.string_at(text))
    ctypes.CDLL(None).free(text)
    for calibration in empty, observed:
        LIBRARY.qd_calibration_free(calibration)
    LIBRARY.qd_checkpoint_free(checkpoint)
    for each in parsed, wanted:
        LIBRARY.qd_options_free(each)
    return answer
