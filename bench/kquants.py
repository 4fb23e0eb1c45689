"""The searched ggml types against libggml, on a tensor and on a whole model."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import converter, errors, ggml
from bench.library import ISA, quantize
from bench.server import THREADS, serving
from bench.timing import Contender, output, print_table, race, standard_tensor

ISAS = [ISA, "avx2"] if ISA == "avx512" else [ISA]


def tensor_rows() -> Iterator[list[str]]:
    x = standard_tensor()
    for scheme in [name for name in ggml.TYPES if name not in ggml.BLOCKS | ggml.CODEBOOKS]:
        ours = partial(quantize, x, output(), scheme=scheme, stats=False)
        contenders: dict[str, Contender] = {isa: partial(ours, isa=isa) for isa in ISAS}
        contenders["stats"] = partial(ours, stats=True)
        contenders["threads"] = partial(ours, threads=2)
        best = race(contenders | {"libggml": partial(ggml.quantize, x, output(), scheme)}, 3)
        ratios = [f"{best['libggml'] / best[isa]:.1f}x" for isa in ISAS]
        yield [
            scheme,
            f"{x.nbytes / best[ISA] / 1e9:.2f}",
            *ratios,
            f"{best['stats'] / best[ISA]:.2f}x",
            f"{best[ISA] / best['threads']:.2f}x",
        ]


def weighted_rows() -> Iterator[list[str]]:
    """libggml takes up to a second for a million values, so this is a sixteenth of the tensor."""
    [(x, importance)] = errors.synthetic()
    for scheme in ggml.K_QUANTS | ggml.CODEBOOKS:
        ours = partial(quantize, x, output(), importance=importance, scheme=scheme, stats=False)
        contenders: dict[str, Contender] = {isa: partial(ours, isa=isa) for isa in ISAS}
        theirs = partial(ggml.quantize, x, output(), scheme, importance)
        best = race(contenders | {"libggml": theirs}, 5)
        yield [
            scheme,
            f"{x.size / best[ISA] / 1e6:.0f}",
            *(f"{best['libggml'] / best[isa]:.1f}x" for isa in ISAS),
        ]


def model_rows(folder: Path) -> Iterator[list[str]]:
    model = converter.from_hub("openai-community/gpt2", folder)
    for threads in sorted({1, THREADS}):
        os.sync()
        with serving("--file-root", folder, "--threads", threads) as server:
            ours = partial(server.quantize, model, scheme="q4_k_m")
            theirs = partial(converter.quantize, model, folder / "out.gguf", "q4_k_m", threads, ())
            best = race({"quantd": ours, "llama": theirs}, 3)
        yield [
            str(threads),
            *(f"{seconds:.2f} s" for seconds in best.values()),
            f"{best['llama'] / best['quantd']:.1f}x",
        ]


def run() -> None:
    heads = [
        "Scheme",
        "GB/s",
        *(f"Against libggml, {isa}" for isa in ISAS),
        "Time with stats",
        "Two threads",
    ]
    print_table("K-quants and the other ggml types: f32, one thread", heads, tensor_rows())
    heads = ["Scheme", "Million values a second", *heads[2:-2]]
    print_table("With importance: f32, one thread", heads, weighted_rows())
    with TemporaryDirectory() as folder:
        heads = ["Threads", "quantd", "llama-quantize", "Against"]
        print_table(
            "GPT-2 from f16 GGUF to q4_k_m, request to file on disk",
            heads,
            model_rows(Path(folder)),
        )
