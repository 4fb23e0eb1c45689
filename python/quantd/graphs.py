"""What flows through an ONNX model, gathered by running it in ONNX Runtime."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .products import save_tensors

BETWEEN_CONVOLUTIONS = "Add", "MaxPool", "AveragePool", "Relu", "Clip"
MOST_INPUTS = 1 << 14  # of a weight whose products a calibration can hold
MOST_PATCHES = 1024  # of one image or clip; its other patches are much like these


class Weight(NamedTuple):
    name: str
    shape: tuple[int, ...]
    is_transposed: bool = False


class Patches(NamedTuple):
    """How a convolution takes its input apart."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[int, ...]

    def rows(self, x: Any) -> Any:
        """A row for each of some patches, in the order of the kernel's values."""
        import numpy as np

        rank = len(self.kernel)
        x = np.pad(x, [(0, 0), (0, 0), *zip(self.pads[:rank], self.pads[rank:], strict=True)])
        spans = [
            (size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilations, strict=True)
        ]
        axes: Any = tuple(range(2, 2 + rank))
        windows: Any = np.lib.stride_tricks.sliding_window_view(x, spans, axes)
        windows = windows[(..., *(slice(None, None, n) for n in self.strides + self.dilations))]
        grid = windows.shape[2 : 2 + rank]
        count = min(math.prod(grid), MOST_PATCHES)
        places = np.unravel_index(np.arange(count) * math.prod(grid) // count, grid)
        windows = np.moveaxis(windows, 1, 1 + rank)
        return windows[(slice(None), *places)].reshape(len(x) * count, -1)


class Input(NamedTuple):
    """What a weight multiplies."""

    name: str
    patches: Patches | None = None


def weights_of(graph: Any, types: Sequence[int]) -> dict[str, Weight]:
    """The matrices and kernels of these types, by every name that the graph gives them."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    stored |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    found = {
        name: Weight(name, tuple(tensor.dims))
        for name, tensor in stored.items()
        if len(tensor.dims) > 1 and tensor.data_type in types
    }
    for node in graph.node:
        source = found.get(node.input[0]) if node.input else None
        swaps = node.op_type == "Transpose" and all(a.ints == [1, 0] for a in node.attribute)
        if source and (node.op_type in ("Identity", "Cast") or (swaps and len(source.shape) == 2)):
            found[node.output[0]] = source._replace(is_transposed=source.is_transposed != swaps)
    return found


def inputs_of(graph: Any, weights: Mapping[str, Weight]) -> dict[tuple[str, str], list[Input]]:
    """By the weight's name and the suffix of its products."""
    found: dict[tuple[str, str], list[Input]] = {}
    for node in graph.node:
        weight = weights.get(node.input[1]) if len(node.input) > 1 else None
        given = {a.name: tuple(a.ints) or a.i for a in node.attribute}
        if not weight or given.get("transA") or given.get("group", 1) != 1:
            continue
        if node.op_type in ("MatMul", "Gemm") and len(weight.shape) == 2:
            by_columns, taken = weight.is_transposed != bool(given.get("transB")), None
        elif node.op_type == "Conv":
            ones = (1,) * (len(weight.shape) - 2)
            steps = given.get("strides", ones), given.get("dilations", ones)
            pads = given.get("pads", (0, 0) * len(ones))
            by_columns, taken = True, Patches(weight.shape[2:], steps[0], steps[1], pads)
        else:
            continue
        key = weight.name, ".in_products" if by_columns else ".row_products"
        found.setdefault(key, []).append(Input(node.input[0], taken))
    return found


def around_convolutions(graph: Any, weights: Mapping[str, Weight]) -> set[str]:
    """The values that a static model may round so that its convolutions stay in integers."""
    inputs, outputs = set(), set()
    for node in graph.node:
        if node.op_type == "Conv" and node.input[1] in weights:
            inputs.add(node.input[0])
            outputs.add(node.output[0])
        elif node.op_type in BETWEEN_CONVOLUTIONS and outputs.issuperset(
            node.input[: 2 if node.op_type == "Add" else 1]
        ):
            outputs.add(node.output[0])
    return inputs | outputs


class OnnxStatistics:
    """Runs the ONNX model at `path` on each batch that is added, and keeps the extremes of the
    values around its weights. With `products` it also sums XᵀX of what each weight multiplies,
    which takes 4 * inputs² bytes for each. Tokens that a batch's `attention_mask` leaves out do not
    count. `providers` are those of onnxruntime.InferenceSession.

    Give it as `calibration` or `importance`, or save it for the command line.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, products: bool = True, providers: Any = None
    ) -> None:
        import onnx
        import onnxruntime

        file = Path(path).expanduser()
        model = onnx.load(file, load_external_data=False)
        weights = weights_of(model.graph, [onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16])
        self._layers = inputs_of(model.graph, weights)
        inputs = {each for several in self._layers.values() for each in several}
        self._linear = {each.name for each in inputs if not each.patches}
        self._summed = inputs if products else set()
        self._names = sorted(self._linear | around_convolutions(model.graph, weights))
        if not self._names:
            raise ValueError(f"{path} has no MatMul, Gemm or Conv with a weight of floats")
        known = {value.name for value in model.graph.output}
        model.graph.output.extend(
            onnx.ValueInfoProto(name=n) for n in self._names if n not in known
        )

        options = onnxruntime.SessionOptions()
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(file.parent.resolve())
        )
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # for NumPy's sake
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
        self._extremes: dict[str, Any] = {}
        self._sums: dict[Input, Any] = {}
        self._counts: dict[Input, int] = {}
        self._waiting: dict[Input, list[Any]] = {}

    def add(self, batch: Mapping[str, Any]) -> None:
        """Takes arrays by input name. It ignores others, such as a tokenizer may give."""
        import numpy as np

        if not isinstance(batch, Mapping):
            raise TypeError(f"a batch maps input names to arrays, but this is {type(batch)}")
        names = [each.name for each in self._session.get_inputs()]
        feed = {name: np.asarray(batch[name]) for name in names if name in batch}
        values = dict(zip(self._names, self._session.run(self._names, feed), strict=True))
        mask = np.asarray(batch.get("attention_mask", ())) != 0
        rows, extremes = {}, {}
        for name, x in values.items():
            rows[name] = x.reshape(-1, x.shape[-1] if name in self._linear else 1)
            if name in self._linear and x.shape[:-1] in (mask.shape, (mask.size,)):
                rows[name] = rows[name][mask.reshape(-1)]
            if rows[name].size:
                extremes[name] = np.array([rows[name].min(0), rows[name].max(0)], "f4")
                if not np.isfinite(extremes[name]).all():
                    raise ValueError(f"this batch gives {name!r} a NaN or an infinity")
        for name, (low, high) in extremes.items():
            lowest, highest = self._extremes.get(name, (low, high))
            self._extremes[name] = np.array([np.minimum(low, lowest), np.maximum(high, highest)])
        for each in self._summed:
            if each.name in extremes:
                self._take(
                    each, each.patches.rows(values[each.name]) if each.patches else rows[each.name]
                )

    def _take(self, each: Input, rows: Any) -> None:
        """Adding a few rows to a large sum would cost more than their product, so they wait."""
        if rows.shape[1] <= MOST_INPUTS:
            waiting = self._waiting.setdefault(each, [])
            waiting.append(rows)
            if 2 * sum(map(len, waiting)) >= rows.shape[1]:
                self._sum(each)

    def _sum(self, each: Input) -> None:
        import numpy as np

        x = np.concatenate(self._waiting.pop(each), dtype="f4")
        product = x.T @ x
        self._sums[each] = self._sums[each] + product if each in self._sums else product
        self._counts[each] = self._counts.get(each, 0) + len(x)

    def state_dict(self) -> dict[str, Any]:
        """The tensors that the server takes."""
        import numpy as np

        if not self._extremes:
            raise ValueError("the model has had no input; add a batch first")
        for each in list(self._waiting):
            self._sum(each)
        tensors = dict(self._extremes)
        for (weight, suffix), inputs in self._layers.items():
            seen = [each for each in inputs if each in self._sums]
            if seen and f"{weight}.counts" not in tensors:
                first, *more = (self._sums[each] for each in seen)
                tensors[weight + suffix] = sum(more, first)
                tensors[f"{weight}.counts"] = np.array([sum(self._counts[each] for each in seen)])
        return tensors

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes a safetensors file for `--calibration` or `--importance`, whole or not at all."""
        return save_tensors(self.state_dict(), path)
