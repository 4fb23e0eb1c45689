"""What flows through an ONNX model, gathered by running it in ONNX Runtime."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .products import save_tensors

CLIPS = "Relu", "Clip"
BETWEEN_CONVOLUTIONS = "Add", "MaxPool", "AveragePool", *CLIPS


class Weight(NamedTuple):
    name: str
    is_transposed: bool = False


def weights_of(graph: Any, types: Sequence[int]) -> dict[str, Weight]:
    """The matrices and kernels of these types, by every name that the graph gives them."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    stored |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    found = {
        name: Weight(name) for name, t in stored.items() if len(t.dims) > 1 and t.data_type in types
    }
    for node in graph.node:
        if node.op_type in ("Identity", "Transpose") and (source := found.get(node.input[0])):
            swaps = node.op_type == "Transpose" and all(a.ints[0] == 1 for a in node.attribute)
            found[node.output[0]] = Weight(source.name, source.is_transposed != swaps)
    kernels = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    return {n: w for n, w in found.items() if len(stored[w.name].dims) == 2 or n in kernels}


def is_set(node: Any, attribute: str) -> bool:
    return any(each.name == attribute and each.i for each in node.attribute)


def around_convolutions(graph: Any, weights: Mapping[str, Weight]) -> set[str]:
    """The values that a static model may round so that its convolutions stay in integers."""
    inputs, outputs = set(), set()
    readers: dict[str, list[str]] = {value.name: ["the caller"] for value in graph.output}
    for node in graph.node:
        for name in node.input:
            readers.setdefault(name, []).append(node.op_type)
        if node.op_type == "Conv" and node.input[1] in weights:
            inputs.add(node.input[0])
            outputs.add(node.output[0])
        elif node.op_type in BETWEEN_CONVOLUTIONS:
            if outputs.issuperset(node.input[: 2 if node.op_type == "Add" else 1]):
                outputs.add(node.output[0])
    only_clipped = {name for name, ops in readers.items() if len(ops) == 1 and ops[0] in CLIPS}
    return inputs | (outputs - only_clipped)


class OnnxProducts:
    """Runs the ONNX model at `path` on each batch that is added, and sums XᵀX of what enters each
    MatMul and Gemm with a weight. Tokens that the batch's `attention_mask` leaves out do not count.

    Give it as `importance`, or save it for the command line. The sums take 4 * inputs² bytes for
    each distinct input. `providers` are those of onnxruntime.InferenceSession.
    """

    def __init__(self, path: str | os.PathLike[str], *, providers: Any = None) -> None:
        import onnx
        import onnxruntime

        file = Path(path).expanduser()
        model = onnx.load(file, load_external_data=False)
        graph = model.graph
        weights = weights_of(graph, [onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16])
        # From a weight's name and the suffix of its products, to the values that enter it.
        self._layers: dict[tuple[str, str], list[str]] = {}
        for node in graph.node:
            is_linear = node.op_type in ("MatMul", "Gemm") and not is_set(node, "transA")
            if is_linear and (weight := weights.get(node.input[1])):
                by_columns = weight.is_transposed != is_set(node, "transB")
                suffix = ".in_products" if by_columns else ".row_products"
                self._layers.setdefault((weight.name, suffix), []).append(node.input[0])
        self._inputs = {name for names in self._layers.values() for name in names}
        self._names = sorted(self._inputs | around_convolutions(graph, weights))
        if not self._names:
            raise ValueError(f"{path} has no MatMul, Gemm or Conv with a weight of floats")
        known = {value.name for value in graph.output}
        graph.output.extend(onnx.ValueInfoProto(name=n) for n in self._names if n not in known)

        options = onnxruntime.SessionOptions()
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(file.parent.resolve())
        )
        # Idle threads would take the cores from NumPy, and from a server on this machine.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
        self._sums: dict[str, Any] = {}
        self._counts: dict[str, int] = {}

    def run(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """The values that a calibration needs, by name. Entries of the batch that the model has no
        input for are ignored, so a tokenizer's output serves as it is."""
        import numpy as np

        if not isinstance(batch, Mapping):
            raise TypeError(f"a batch maps input names to arrays, but this is {type(batch)}")
        names = [each.name for each in self._session.get_inputs()]
        feed = {name: np.asarray(batch[name]) for name in names if name in batch}
        values = dict(zip(self._names, self._session.run(self._names, feed), strict=True))
        mask = np.asarray(batch.get("attention_mask", ())) != 0
        for name in self._inputs:
            x = values[name]
            rows = x.reshape(-1, x.shape[-1])
            is_padded = x.shape[:-1] in (mask.shape, (mask.size,)) and not mask.all()
            values[name] = rows[mask.reshape(-1)] if is_padded else rows
        return {name: x for name, x in values.items() if x.size}

    def add(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """`run`, and add to the sums."""
        values = self.run(batch)
        for name in self._inputs.intersection(values):
            x = values[name].astype("f4", copy=False)
            self._sums[name] = self._sums.get(name, 0) + x.T @ x
            self._counts[name] = self._counts.get(name, 0) + len(x)
        return values

    def state_dict(self) -> dict[str, Any]:
        """The tensors that the server takes. There are none for a model of convolutions alone."""
        import numpy as np

        tensors = {}
        for (weight, suffix), inputs in self._layers.items():
            seen = [name for name in inputs if name in self._sums]
            if seen and f"{weight}.counts" not in tensors:
                first, *more = (self._sums[name] for name in seen)
                tensors[weight + suffix] = sum(more, first)
                tensors[f"{weight}.counts"] = np.array([sum(map(self._counts.__getitem__, seen))])
        return tensors

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes a safetensors file for `quantd quantize --importance`, whole or not at all."""
        if not self._sums:
            raise ValueError("no MatMul or Gemm has had any input; add a batch first")
        return save_tensors(self.state_dict(), path)
