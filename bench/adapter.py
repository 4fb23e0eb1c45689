"""A model and its LoRA to GGUF: one request, against PEFT and llama.cpp's two tools in turn."""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import peft
import torch
from transformers import AutoModelForCausalLM

from bench.convert import both_tools
from bench.samples import SMALL_MODEL, copy_model
from bench.server import THREADS, serving
from bench.timing import print_table, race

SCHEME = "q4_0"


def three_tools(base: Path, adapter: Path) -> None:
    """The time of PEFT's imports does not count."""
    merged = shutil.copytree(
        base, base.with_name("merged"), ignore=lambda *_: ["model.safetensors"], dirs_exist_ok=True
    )
    model = peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter)
    model.merge_and_unload().save_pretrained(merged)
    both_tools(merged, SCHEME)


def rows(root: Path) -> Iterator[list[str]]:
    base, adapter = copy_model(SMALL_MODEL, root / "base"), root / "adapter"
    torch.set_num_threads(THREADS)
    for rank in 16, 128:
        config = peft.LoraConfig(r=rank, target_modules="all-linear", init_lora_weights=False)
        model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)
        model.save_pretrained(adapter)
        os.sync()
        with serving("--file-root", root, "--threads", THREADS) as server:
            options = {"adapter": f"file://{adapter}", "format": "gguf", "scheme": SCHEME}
            ours = partial(server.quantize, base, **options)
            best = race({"quantd": ours, "peers": partial(three_tools, base, adapter)}, 2)
            times = (f"{seconds:.2f} s" for seconds in best.values())
            ratio = f"{best['peers'] / best['quantd']:.1f}x"
            yield [str(rank), *times, ratio, f"{server.peak_memory() >> 20} MiB"]


def run() -> None:
    heads = ["Rank", "quantd", "PEFT, converter and llama-quantize", "Against", "Peak RSS"]
    with TemporaryDirectory() as root:
        title = f"{SMALL_MODEL} with a LoRA on all linear layers to {SCHEME}, {THREADS} threads"
        print_table(title, heads, rows(Path(root)))
