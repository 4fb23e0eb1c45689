"""The presets that round activations too, made with `text`, against llm-compressor's recipes."""

from pathlib import Path
from tempfile import TemporaryDirectory

from bench.samples import copy_model, write_samples
from bench.server import THREADS
from bench.text_int4 import HEADS, MODELS, rows
from bench.timing import print_table

RECIPES = {"w8a8": ["w8a8 SmoothQuant and GPTQ"], "nvfp4": ["nvfp4 nearest", "nvfp4 GPTQ"]}


def run() -> None:
    for name in MODELS:
        with TemporaryDirectory() as root:
            model = copy_model(name, Path(root, "model"))
            samples = write_samples(model, Path(root))
            for scheme, methods in RECIPES.items():
                title = f"{scheme}: {name}, {THREADS} threads"
                print_table(title, HEADS, rows(model, samples, methods, scheme=scheme))
