"""Real weights and real activations, from distilgpt2."""

import inspect
from functools import cache, partial
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

from bench.library import Array

MODEL = "distilbert/distilgpt2"
logging.disable_progress_bar()


def checkpoint() -> str:
    return str(hf_hub_download(MODEL, "model.safetensors"))


@cache
def weights() -> dict[str, Array]:
    return {name: x for name, x in load_file(checkpoint()).items() if x.ndim == 2}


@cache
def activations() -> dict[str, Array]:
    """The input of each linear layer, for 512 tokens of Python's own documentation strings."""
    model, inputs = AutoModelForCausalLM.from_pretrained(MODEL), {}

    def note(name: str, _: Any, arguments: Any) -> None:
        inputs[name] = arguments[0][0].numpy().copy()

    for name, module in model.named_modules():
        if name.endswith(("c_attn", "c_proj", "c_fc")):
            module.register_forward_pre_hook(partial(note, name))
    text = " ".join(
        inspect.getdoc(part) or "" for _, part in inspect.getmembers(inspect, inspect.isfunction)
    )
    tokens = AutoTokenizer.from_pretrained(MODEL)(
        text, truncation=True, max_length=512, return_tensors="pt"
    )
    with torch.no_grad():
        model(**tokens)
    return inputs
