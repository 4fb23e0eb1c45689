"""What each scheme costs in bytes, error and time. Sizes and errors are the server's figures."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import httpx
import ml_dtypes
import numpy as np
import safetensors.numpy

from bench import gpt2
from bench.library import quantize
from bench.server import serving
from bench.timing import output, placed, print_table, race, standard_tensor

SCHEMES = (
    "f16 bf16 int8 q8_0 fp8_e4m3 fp8_e5m2 q6_k int6 q5_1 q5_k q5_0 q4_1 q4_k iq4_nl q4_0 nf4 "
    "nvfp4 uint4 iq4_xs mxfp4 int4 q3_k iq3_s uint3 iq3_xxs q2_k iq2_s ternary iq2_xs uint2 "
    "iq2_xxs tq2_0 iq1_m tq1_0 iq1_s binary q1_0"
)


def rows(client: httpx.Client) -> Iterator[list[str]]:
    layers = {name: x.T.copy() for name, x in gpt2.weights().items() if ".h." in name}
    body, signal = (
        safetensors.numpy.save(layers),
        sum(np.sum(x.astype("f8") ** 2) for x in layers.values()),
    )
    methods = {row["name"]: row["methods"] for row in client.get("/schemes").json()["schemes"]}
    x = standard_tensor()
    halves = placed(x.astype(ml_dtypes.bfloat16))

    def measure(**options: Any) -> tuple[str, str]:
        job = client.post("/quantize", params=options, content=body).raise_for_status().json()
        client.delete(f"/jobs/{job['id']}")
        noise = sum(tensor["stats"]["rmse"] ** 2 * tensor["numel"] for tensor in job["tensors"])
        return f"{job['bits_per_weight']:.2f}", f"{100 * (noise / signal) ** 0.5:.3g}%"

    for scheme in SCHEMES.split():
        ways: dict[str, Any] = {
            "f32": partial(quantize, x, output(), scheme=scheme, stats=False),
            "bf16": partial(quantize, halves, output(), scheme=scheme, stats=False),
            "stats": partial(quantize, x, output(), scheme=scheme),
        }
        searched = "mse" in methods[scheme][1:]
        if searched:
            ways["mse"] = partial(ways["f32"], method="mse")
        best = race(ways, rounds=3)
        speeds = [
            f"{x.size / best[way] / 1e9:.2g}" if way in best else ""
            for way in ("f32", "bf16", "stats", "mse")
        ]
        yield [
            scheme,
            *measure(scheme=scheme),
            measure(scheme=scheme, method="mse")[1] if searched else "",
            *speeds,
        ]


def run() -> None:
    heads = [
        "Scheme",
        "Bits",
        "Error",
        "With mse",
        "From f32",
        "From bf16",
        "With stats",
        "With mse",
    ]
    title = "Schemes: RMSE / RMS on distilgpt2's layers; then 10^9 values a second, one thread"
    with serving() as client:
        print_table(title, heads, rows(client))
