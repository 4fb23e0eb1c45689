"""The schemes that need no search, against reading the tensor and against libggml."""

from collections.abc import Iterator
from functools import partial

import ml_dtypes

from bench import ggml
from bench.library import quantize
from bench.timing import Contender, move, output, placed, print_table, race, read, standard_tensor


def rows() -> Iterator[list[str]]:
    inputs = [standard_tensor(), placed(standard_tensor().astype(ml_dtypes.bfloat16))]
    for scheme in ["int8", "int4", "ternary", *ggml.BLOCKS]:
        row, against = [scheme], ""
        for x in inputs:
            contenders: dict[str, Contender] = {
                "quantd": partial(quantize, x, output(), scheme=scheme, stats=False),
                "stats": partial(quantize, x, output(), scheme=scheme),
                "read": partial(read, x),
            }
            if scheme in ggml.BLOCKS and x is inputs[0]:
                contenders["libggml"] = partial(ggml.quantize, x, output(), scheme)
            best = race(contenders, 15)
            ours = best["quantd"]
            against = f"{best['libggml'] / ours:.1f}x" if "libggml" in best else against
            row += [
                f"{x.nbytes / ours / 1e9:.1f}",
                f"{best['read'] / ours:.0%}",
                f"{best['stats'] / ours:.2f}x",
            ]
        yield [*row, against]


def float_rows() -> Iterator[list[str]]:
    inputs = [standard_tensor(), placed(standard_tensor().astype(ml_dtypes.bfloat16))]
    for scheme, bits in {"f16": 16, "bf16": 16, "fp8_e4m3": 8, "nf4": 4}.items():
        row = [scheme]
        for x in inputs:
            contenders: dict[str, Contender] = {
                "quantd": partial(quantize, x, output(), scheme=scheme, stats=False),
                "stats": partial(quantize, x, output(), scheme=scheme),
                "move": partial(move, x, 8 * x.itemsize // bits),
            }
            best = race(contenders, 15)
            row += [
                f"{x.nbytes / best['quantd'] / 1e9:.1f}",
                f"{best['move'] / best['quantd']:.0%}",
                f"{best['stats'] / best['quantd']:.2f}x",
            ]
        yield row


def run() -> None:
    each = ["GB/s", "Of reading", "Time with stats"]
    heads = [
        "Scheme",
        f"f32, {each[0]}",
        *each[1:],
        f"bf16, {each[0]}",
        *each[1:],
        "Against libggml",
    ]
    print_table("Schemes without a search: one thread", heads, rows())
    heads = [head.replace("reading", "moving") for head in heads[:-1]]
    print_table("Floats, against a loop that moves the same bytes: one thread", heads, float_rows())
