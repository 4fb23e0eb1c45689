"""A folder to fp8_dynamic, against llm-compressor. Its time leaves out Python's imports."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.convert import enlarge
from bench.samples import SMALL_MODEL, Samples, copy_model, write_samples
from bench.server import THREADS, serving
from bench.text_int4 import by_compressor
from bench.timing import print_table

SCHEME = "fp8_dynamic"


def row(folder: Path, samples: Samples) -> list[str]:
    os.sync()
    with serving("--file-root", folder, "--threads", THREADS) as server:
        start = time.perf_counter()
        server.quantize(folder, scheme=SCHEME)
        ours, peak = time.perf_counter() - start, server.peak_memory()
    theirs = by_compressor(SCHEME, folder, samples, folder.with_name(f"{folder.name}-fp8"))
    size = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    figures = f"{ours:.2f} s", f"{theirs:.2f} s", f"{theirs / ours:.1f}x", f"{peak / 2**20:.0f} MiB"
    return [f"{folder.name}, {size / 1e6:,.0f} MB", *figures]


def rows() -> Iterator[list[str]]:
    with TemporaryDirectory() as root:
        small = copy_model(SMALL_MODEL, Path(root, "SmolLM2-135M"))
        samples = write_samples(small, Path(root))
        yield row(small, samples)
        yield row(enlarge(small, Path(root, "Synthetic"), 92), samples)


def run() -> None:
    heads = ["Model", "quantd", "llm-compressor", "Against", "Peak RSS"]
    print_table(f"A folder to {SCHEME}: bf16, file to file, {THREADS} threads", heads, rows())
