"""The error of each ggml type with method=mse, as a share of libggml's."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from bench import ggml, gpt2
from bench.library import Array, quantize
from bench.timing import output, print_table, standard_tensor

Case = tuple[Array, Array]


def synthetic(rows: int = 256) -> list[Case]:
    importance = np.random.default_rng(1).lognormal(0, 1, 4096).astype("f4")
    return [(standard_tensor()[:rows], importance)]


@cache
def real(rows: int = 96) -> list[Case]:
    """Some rows of each of distilgpt2's linear layers, with the mean squares of their inputs."""
    layers = ((gpt2.weights()[f"{name}.weight"].T, x) for name, x in gpt2.activations().items())
    return [(w[:: len(w) // rows].copy(), (x**2).mean(0)) for w, x in layers]


def share(cases: list[Case], scheme: str, weighted: bool) -> float:
    """The mean over the cases of our root mean squared error, divided by libggml's."""
    shares = []
    for x, given in cases:
        importance = given if weighted else None
        theirs = ggml.quantize(x, output(), scheme, importance).copy()
        ours = quantize(x, output(), importance=importance, scheme=scheme, method="mse")[
            -len(theirs) :
        ]
        misses = (
            ggml.dequantize(blocks, scheme, x.size).reshape(x.shape) - x
            for blocks in (ours, theirs)
        )
        errors = [np.sum(miss.astype("f8") ** 2 * (given if weighted else 1)) for miss in misses]
        shares.append(np.sqrt(errors[0] / errors[1]))
    return float(np.mean(shares))


def rows() -> Iterator[list[str]]:
    for scheme in ggml.TYPES:
        yield [
            scheme,
            *(
                f"{share(cases, scheme, weighted):.1%}"
                for cases in (synthetic(), real())
                for weighted in (False, True)
            ),
        ]


def run() -> None:
    heads = ["Scheme", "Synthetic", "With importance", "distilgpt2", "With importance"]
    print_table(
        "Error as a share of libggml's: RMSE, and weighted RMSE with importance", heads, rows()
    )
