"""Affine integers against PyTorch and ONNX Runtime. Each finds its scales and packs its codes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from onnxruntime.capi._pybind_state import quantize_matmul_4bits

from bench.library import Array, quantize
from bench.timing import Contender, output, placed, print_table, race, read, standard_tensor


def torch_per_tensor(x: torch.Tensor) -> object:
    low, high = torch.aminmax(x)
    return torch.quantize_per_tensor(x, max(-low.item(), high.item()) / 127, 0, torch.qint8)


def torch_absmax(x: torch.Tensor) -> torch.Tensor:
    return torch.maximum(-x.amin(1), x.amax(1))


def torch_per_channel_builtin(x: torch.Tensor) -> object:
    zero_points = torch.zeros(len(x), dtype=torch.long)
    return torch.quantize_per_channel(x, torch_absmax(x) / 127, zero_points, 0, torch.qint8)


def torch_codes(x: torch.Tensor, largest: int) -> torch.Tensor:
    scales = torch_absmax(x)[:, None] / largest
    return (x / scales).round_().clamp_(-largest - 1, largest).to(torch.int8)


def torch_int4(x: torch.Tensor) -> object:
    codes = torch_codes(x.reshape(-1, 128), 7)
    return codes[:, ::2] & 15 | codes[:, 1::2] << 4


def onnx_runtime_int4(x: Array) -> Contender:
    """MatMulNBits' quantizer, which takes weights as [inputs, outputs]."""
    weights, (rows, cols) = placed(x.T), x.shape
    packed = np.ones((rows, cols // 128, 64), np.uint8)
    scales = np.ones((rows, cols // 128), np.float32)
    zero_points = np.ones((rows, cols // 256), np.uint8)
    return partial(
        quantize_matmul_4bits, packed, weights, scales, zero_points, 128, rows, cols, True
    )


def rows() -> Iterator[list[str]]:
    x = standard_tensor()
    t = torch.from_numpy(x)
    works: list[tuple[str, dict[str, Any], dict[str, Contender]]] = [
        (
            "int8 per channel",
            {"scheme": "int8"},
            {
                "PyTorch quantize_per_channel": partial(torch_per_channel_builtin, t),
                "PyTorch tensor ops": partial(torch_codes, t, 127),
            },
        ),
        (
            "int4 in groups of 128",
            {"scheme": "int4"},
            {"PyTorch tensor ops": partial(torch_int4, t), "ONNX Runtime": onnx_runtime_int4(x)},
        ),
        (
            "int8 per tensor (two passes)",
            {"granularity": "tensor"},
            {"PyTorch quantize_per_tensor": partial(torch_per_tensor, t)},
        ),
    ]
    for name, options, peers in works:
        ours = partial(quantize, x, output(), stats=False, **options)
        best = race({"quantd": ours, "read": partial(read, x), **peers})
        against = ", ".join(f"{best[peer] / best['quantd']:.1f}x {peer}" for peer in peers)
        speed = x.nbytes / best["quantd"] / 1e9
        yield [name, f"{speed:.1f}", f"{best['read'] / best['quantd']:.0%}", against]


def run() -> None:
    print_table(
        "Affine integers: f32, one thread, stats=false",
        ["Work", "GB/s", "Of reading", "Against"],
        rows(),
    )
