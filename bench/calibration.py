"""Histogram calibration against PyTorch's HistogramObserver, from values to scales."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch.ao.quantization import HistogramObserver

from bench import gpt2
from bench.library import Array, calibrate
from bench.timing import print_table, race, standard_tensor


def torch_scales(x: Array, scheme: str) -> tuple[float, int]:
    kinds: dict[str, dict[str, Any]] = {
        "int8": {"dtype": torch.qint8, "qscheme": torch.per_tensor_symmetric},
        "uint8": {"dtype": torch.quint8, "qscheme": torch.per_tensor_affine},
    }
    observer = HistogramObserver(**kinds[scheme])
    observer(torch.from_numpy(x))
    scale, zero_point = observer.calculate_qparams()
    return scale.item(), zero_point.item()


def each(function: Callable[[Array], object], tensors: Iterable[Array]) -> None:
    for x in tensors:
        function(x)


def rows() -> Iterator[list[str]]:
    data = {
        "standard tensor": [standard_tensor()],
        "distilgpt2 weights": list(gpt2.weights().values()),
        "distilgpt2 activations": list(gpt2.activations().values()),
    }
    for name, tensors in data.items():
        for scheme in "int8", "uint8":
            ours = partial(each, partial(calibrate, scheme=scheme, method="mse"), tensors)
            theirs = partial(each, partial(torch_scales, scheme=scheme), tensors)
            best = race({"quantd": ours, "PyTorch": theirs}, rounds=3)
            speed = sum(x.nbytes for x in tensors) / best["quantd"] / 1e9
            yield [name, scheme, f"{speed:.2f}", f"{best['PyTorch'] / best['quantd']:.1f}x"]


def run() -> None:
    heads = ["Data", "Scheme", "GB/s", "Against HistogramObserver"]
    print_table("Calibration with method=mse: one thread", heads, rows())
