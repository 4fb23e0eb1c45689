"""GGUF models made with `text`, against llama-imatrix and llama-quantize at the same size."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gguf

from bench import converter
from bench.divergence import judge
from bench.samples import CONTEXT, SMALL_MODEL, TOKENS, Samples, copy_model, write_samples
from bench.server import THREADS, serving
from bench.timing import print_table

MODELS = os.environ.get(
    "MODELS", f"{SMALL_MODEL} ibm-granite/granite-4.0-350m HuggingFaceTB/SmolLM2-1.7B-Instruct"
).split()
SCHEMES = os.environ.get("SCHEMES", "q4_0 q4_k_m auto q3_k_m q2_k").split()
CHUNKS = ["-c", CONTEXT, "-t", THREADS, "--chunks", TOKENS // CONTEXT]


def options_like(theirs: Path, scheme: str) -> dict[str, Any]:
    """quantd's mixes are llama-quantize's, but its q4_0 is one type, and so needs rules."""
    if scheme == "auto":
        return {"scheme": scheme, "target_size": theirs.stat().st_size}
    types = {t.name: t.tensor_type.name.lower() for t in gguf.GGUFReader(theirs).tensors}
    rules = [{"match": k, "scheme": v} for k, v in types.items() if v not in ("f32", scheme)]
    return {"scheme": scheme} | ({"rules": rules} if scheme == "q4_0" else {})


def quantize(source: Path, out: Path, samples: Samples, **options: Any) -> list[str]:
    """Its time and memory, on a server of its own."""
    with serving("--file-root", source.parent) as server:
        options |= {"tokens": TOKENS}
        start = time.perf_counter()
        job = server.quantize(source, text=f"file://{samples.ours}", format="gguf", **options)
        seconds = time.perf_counter() - start
        assert job["cost"]["tokens"] == TOKENS
        out.write_bytes(server.get(job["result"]["url"]).content)
        return [f"{seconds:.0f} s", f"{server.peak_memory() / 2**20:,.0f} MiB"]


def rows(model: Path, samples: Samples) -> Iterator[list[str]]:
    folder = model.parent
    ours, matrix = folder / "ours.gguf", folder / "imatrix.gguf"
    converter.run(
        "llama-imatrix", "-m", model, "-f", samples.theirs, "-o", matrix, "--no-ppl", *CHUNKS
    )
    logits = ["--save-all-logits", folder / "logits"]
    converter.run("llama-perplexity", "-m", model, "-f", samples.judged, *logits, *CHUNKS)
    judged: dict[str, tuple[float, str]] = {}
    for scheme in SCHEMES:
        like = "q4_k_m" if scheme == "auto" else scheme
        theirs = folder / f"{like}.gguf"
        if like not in judged:
            converter.quantize(model, theirs, like, THREADS, ["--imatrix", matrix])
            judged[like] = judge(theirs, CHUNKS)
        costs = quantize(model, ours, samples, stats=False, **options_like(theirs, scheme))
        (mean, text), (their_mean, their_text) = judge(ours, CHUNKS), judged[like]
        extra = ours.stat().st_size - theirs.stat().st_size
        yield [scheme, f"{extra:+,}", text, their_text, f"{mean / their_mean - 1:+.0%}", *costs]


def run() -> None:
    heads = ["Scheme", "Bytes more", "quantd", "llama.cpp", "Change", "Time", "Peak RSS"]
    for name in MODELS:
        with TemporaryDirectory() as root:
            source = copy_model(name, Path(root, "model"))
            model = converter.convert(source, Path(root, "f16.gguf"), "f16")
            title = f"Mean KL divergence with text: {name}; auto is held to q4_k_m"
            print_table(title, heads, rows(model, write_samples(source, Path(root))))
