"""ggml's block schemes against libggml, and ternary against reading alone."""

from collections.abc import Iterator
from functools import partial

from bench import ggml
from bench.library import quantize
from bench.timing import Contender, output, print_table, race, read, standard_tensor


def rows() -> Iterator[list[str]]:
    x = standard_tensor()
    for scheme in [*ggml.TYPES, "ternary"]:
        contenders: dict[str, Contender] = {
            "quantd": partial(quantize, x, output(), scheme=scheme, stats=False),
            "read": partial(read, x),
        }
        if scheme in ggml.TYPES:
            contenders["libggml"] = partial(ggml.quantize, x, output(), scheme)
        best = race(contenders)
        ours = best["quantd"]
        against = f"{best['libggml'] / ours:.1f}x" if "libggml" in best else ""
        yield [scheme, f"{x.nbytes / ours / 1e9:.1f}", f"{best['read'] / ours:.0%}", against]


def run() -> None:
    heads = ["Scheme", "GB/s", "Of reading", "Against libggml"]
    print_table("Blocks and ternary: f32, one thread, stats=false", heads, rows())
