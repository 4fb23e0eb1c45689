"""The ways in which an ONNX graph may use a weight, and what becomes of the weight."""

import onnx
from onnx import numpy_helper

from support.graphs import (
    node,
    normal,
)

FLOAT = onnx.TensorProto.FLOAT
W, X = normal(64, 64), normal(64, 64, seed=1)
CONSTANT = node("Constant", [], ["c"], value=numpy_helper.from_array(W))

OWN, DECODED, KEPT = "in its own operator", "decoded", "kept"
USES = {
    "Gemm": (OWN, [node("Gemm", ["x", "w", "x"], ["y"])]),
    "Gemm of the transpose": (OWN, [node("Gemm", ["x", "w", ""], ["y"], transB=1)]),
    "a Constant": (OWN, [CONSTANT, node("MatMul", ["x", "c"], ["y"])]),
    "twice": (OWN, [node("MatMul", ["x", "w"], ["a"]), node("MatMul", ["a", "w"], ["y"])]),
    "through other names": (
        OWN,
        [
            node("Transpose", ["w"], ["t"], perm=[1, 0]),
            node("Identity", ["t"], ["u"]),
            node("MatMul", ["x", "u"], ["y"]),
        ],
    ),
    "through a Cast to its own type": (
        OWN,
        [node("Cast", ["w"], ["c"], to=FLOAT), node("MatMul", ["x", "c"], ["y"])],
    ),
    "through a Reshape": (
        DECODED,
        [
            node("Constant", [], ["shape"], value_ints=[1, 64, 64]),
            node("Reshape", ["w", "shape"], ["r"]),
            node("MatMul", ["x", "r"], ["y"]),
        ],
    ),
    "beside our own names": (
        OWN,
        [
            node("Relu", ["x"], ["x_quantized"]),
            node("MatMul", ["x", "w"], ["w_scale"]),
            node("Add", ["w_scale", "x_quantized"], ["y"]),
        ],
    ),
    "Gemm with alpha": (DECODED, [node("Gemm", ["x", "w"], ["y"], alpha=0.5)]),
    "Gemm with beta": (DECODED, [node("Gemm", ["x", "w", "x"], ["y"], beta=2.0)]),
    "Gemm with transA": (DECODED, [node("Gemm", ["x", "w"], ["y"], transA=1)]),
    "on the left": (DECODED, [node("MatMul", ["w", "x"], ["y"])]),
    "both ways": (
        DECODED,
        [node("MatMul", ["x", "w"], ["a"]), node("Gemm", ["a", "w"], ["y"], transB=1)],
    ),
    "tied": (
        DECODED,
        [
            node("ArgMax", ["x"], ["ids"], keepdims=0),
            node("Gather", ["w", "ids"], ["a"]),
            node("Transpose", ["w"], ["t"]),
            node("MatMul", ["a", "t"], ["y"]),
        ],
    ),
    "also added": (KEPT, [node("MatMul", ["x", "w"], ["a"]), node("Add", ["a", "w"], ["y"])]),
    "given to the caller": (
        KEPT,
        [node("MatMul", ["x", "w"], ["a"]), node("Identity", ["w"], ["y"])],
    ),
    "gathered by columns": (
        KEPT,
        [node("ArgMax", ["x"], ["ids"], keepdims=0), node("Gather", ["w", "ids"], ["y"], axis=1)],
    ),
}
