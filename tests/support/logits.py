"""Tiny models as f32 GGUF files, and how far llama.cpp's logits for them are from transformers'."""

import numpy as np
import torch
import transformers

from harness.server import ok
from support import llama
from support.saved_models import build, sharpen
from support.tokenizer_files import edit

CONTEXT = 128
# Rounding leaves a few thousandths. Each mistake that a test below makes on purpose leaves tenths.
AGREE, DIFFER = 0.01, 0.05
GRANITE = {"attention_multiplier": 0.4, "embedding_multiplier": 12.0}
GRANITE |= {"residual_multiplier": 0.22, "logits_scaling": 0.5}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0}
YARN |= {"original_max_position_embeddings": 256}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ORIGINAL = {"original_max_position_embeddings": 64}
CASES = {
    "llama": ("Llama", {"attention_bias": True, "mlp_bias": True}),
    "mistral": ("Mistral", {"head_dim": 32, "sliding_window": None}),
    "qwen2": ("Qwen2", {"tie_word_embeddings": True}),
    "qwen3": ("Qwen3", {"head_dim": 32}),
    "granite": ("Granite", GRANITE | {"tie_word_embeddings": True}),
    "granite with defaults": ("Granite", {}),
    "granite with biases": ("Granite", GRANITE | {"attention_bias": True, "mlp_bias": True}),
    "granite with wide heads": ("Granite", GRANITE | {"head_dim": 32, "rope_parameters": LLAMA3}),
    "yarn": ("Qwen2", {"rope_parameters": YARN}),
    "yarn with its own gain": ("Qwen2", {"rope_parameters": YARN | {"attention_factor": 1.7}}),
    "yarn with the context on top": ("Qwen2", {"rope_parameters": YARN} | ORIGINAL),
    "llama3 with the context on top": ("Llama", {"rope_parameters": LLAMA3} | ORIGINAL),
}


def make(folder, family, settings):
    build(folder, family, "f32", settings | {"max_position_embeddings": 1024, "eos_token_id": 1})
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    sharpen(model)
    model.save_pretrained(folder)
    if "rope_parameters" in settings:  # saving has copied the context from the top into them
        edit(folder / "config.json", lambda config: config.update(settings))
    return model


def send(server, folder, **options):
    files = [path for path in folder.rglob("*") if path.is_file()]
    named = {str(path.relative_to(folder)): path.read_bytes() for path in files}
    return server.send_files(named, format="gguf", scheme="f32", **options)


def convert(server, folder, **options):
    job = ok(send(server, folder, **options)).json()
    folder.with_suffix(".gguf").write_bytes(server.result(job))
    return job


def gap(folder, *flags):
    """The largest difference in a log-probability."""
    text = folder.parent / "text"
    tokens, theirs = llama.predictions(folder.with_suffix(".gguf"), text, CONTEXT, *flags)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    with torch.no_grad():
        wanted = model(torch.tensor([tokens])).logits[0, CONTEXT // 2 : -1].log_softmax(-1).numpy()
    return np.abs(np.maximum(wanted, wanted.max(-1, keepdims=True) - 16) - theirs).max()
