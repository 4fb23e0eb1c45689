"""A mixture of experts in `w4a16`, made with `text`, against llm-compressor's GPTQ.

llm-compressor makes a Linear of each expert's matrices, and calibrates each on all the tokens. It
works in f32 here, as PyTorch's bf16 is many times slower without AVX-512. With KEEP set to a
folder, its result is kept there for the next run.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from compressed_tensors.compressors.pack_quantized.helpers import unpack_from_int32
from safetensors.torch import load_file

from bench.experts import MODEL, judge
from bench.samples import TOKENS, copy_model, write_samples
from bench.text_int4 import by_compressor, by_quantd
from bench.timing import print_table

GROUP = 128


def matrices_of(model: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Those that `w4a16` quantizes, by their names in a compressed-tensors folder."""
    for index, layer in enumerate(model.model.layers):
        at, experts = f"model.layers.{index}", layer.block_sparse_moe.experts
        for part in "qkvo":
            yield f"{at}.self_attn.{part}_proj", getattr(layer.self_attn, f"{part}_proj").weight
        gates, ups = experts.gate_up_proj.chunk(2, 1)
        for part, stack in {"gate": gates, "up": ups, "down": experts.down_proj}.items():
            for expert, matrix in enumerate(stack):
                yield f"{at}.block_sparse_moe.experts.{expert}.{part}_proj", matrix


def load_packed(model: Any, folder: Path) -> None:
    tensors = {k: x for path in folder.glob("*.safetensors") for k, x in load_file(path).items()}
    for name, matrix in matrices_of(model):
        codes = unpack_from_int32(tensors.pop(f"{name}.weight_packed"), 4, matrix.shape)
        matrix.copy_(codes * tensors[f"{name}.weight_scale"].float().repeat_interleave(GROUP, 1))
    assert not any(re.search("packed|zero_point|g_idx", name) for name in tensors)


def rows(root: Path, ours: Path) -> Iterator[list[str]]:
    model, theirs = copy_model(MODEL, root / "model"), root / "GPTQ"
    samples = write_samples(model, root)
    if not (theirs / "config.json").exists():
        by_compressor("w4a16 GPTQ", model, samples, theirs, "float32")
    by_quantd(model, samples, ours, scheme="w4a16")
    size = sum(path.stat().st_size for path in ours.iterdir())
    found = list(judge(model, [ours, theirs], samples, load_packed))
    texts = (f"{kl.mean():.4f} \u00b1 {kl.std() / len(kl) ** 0.5:.4f}" for kl in found)
    yield [f"{size / 1e9:.3f} GB", *texts, f"{found[0].mean() / found[1].mean() - 1:+.0%}"]


def run() -> None:
    heads = ["quantd's folder", "quantd", "llm-compressor", "Change"]
    with TemporaryDirectory() as temporary:
        root = Path(os.environ.get("KEEP", temporary), f"{MODEL.split('/')[1]}-{TOKENS}")
        title = f"Mean KL divergence of w4a16 with text: {MODEL}"
        print_table(title, heads, rows(root, Path(temporary, "ours")))
