"""Draws docs/curve.svg: KL divergence against file size, for quantd with `text` and for llama.cpp.

With KEEP set to a folder, finished points are kept there, and a run that was stopped goes on.
Delete its ours-*.json files to measure another build of quantd.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.chart import Point, draw
from bench.judges import by_transformers
from bench.samples import JUDGED_TOKENS, TOKENS, Samples
from bench.text_gguf import LARGE_MODEL, by_llama_cpp, prepared, quantize
from bench.timing import print_table

MODEL = os.environ.get("MODELS", LARGE_MODEL)
SCHEMES = os.environ.get("SCHEMES", "iq2_xxs iq2_m iq3_m q4_k_m q5_k_m").split()


def by_quantd(model: Path, samples: Samples, scheme: str) -> Any:
    """The file's size, and its judgement."""
    if not (kept := model.with_name(f"ours-{scheme}.json")).exists():
        file = kept.with_suffix(".gguf")
        quantize(model, file, samples, scheme=scheme, stats=False)
        kept.write_text(json.dumps([file.stat().st_size, *by_transformers(file, model, samples)]))
    return json.loads(kept.read_text())


def run() -> None:
    lines: dict[str, list[Point]] = {"llama.cpp": [], "quantd": []}

    def rows(model: Path, samples: Samples) -> Iterator[list[str]]:
        for scheme in SCHEMES:
            theirs, (their_mean, their_text) = by_llama_cpp(model, samples, scheme, by_transformers)
            their_size, (size, mean, text) = (
                theirs.stat().st_size,
                by_quantd(model, samples, scheme),
            )
            lines["llama.cpp"].append(Point(scheme, their_size / 1e6, their_mean))
            lines["quantd"].append(Point(scheme, size / 1e6, mean))
            sizes = f"{size / 1e6:,.0f}", f"{size - their_size:+,}"
            yield [scheme, *sizes, text, their_text, f"{mean / their_mean - 1:+.0%}"]

    title = f"{MODEL.split('/')[1]}: {TOKENS:,} tokens to calibrate, {JUDGED_TOKENS:,} to judge"
    with prepared(MODEL) as (model, samples):
        heads = ["Scheme", "MB", "Bytes more", "quantd", "llama.cpp", "Change"]
        print_table(title, heads, rows(model, samples))
    Path("docs/curve.svg").write_text(draw(title, lines))
