"""Tiny language models with random weights, saved by transformers."""

import json

import torch
import transformers
from safetensors.torch import load_file, save_file

from support.tokenizer_files import edit


def build(folder, family, dtype, settings):
    settings = {
        "vocab_size": 928,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 131072,
    } | settings
    config = getattr(transformers, f"{family}Config")(**json.loads(json.dumps(settings)))
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():  # norms and biases too, or their order would not show
        torch.nn.init.normal_(parameter, std=0.1)
    model.generation_config.update(do_sample=True, top_k=20, top_p=0.9, temperature=0.6)
    dtypes = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
    model.to(dtypes[dtype]).save_pretrained(folder)
    if settings.keys() & {"rope_theta", "rope_scaling"}:  # as transformers 4 saved it
        edit(folder / "config.json", lambda c: (c.pop("rope_parameters"), c.update(settings)))
        path = folder / "model.safetensors"
        buffer = {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(8)}
        save_file(load_file(path) | buffer, path)


def sharpen(model):
    """With norms near 1 and strong attention, so that a wrong position or scale shows."""
    for name, parameter in model.named_parameters():
        parameter.data += "norm" in name or ".ln_" in name or name.endswith("scale")
        parameter.data *= 2 if name.endswith(("q_proj.weight", "k_proj.weight")) else 1
        parameter.data *= 4 if name.endswith(("conv1d.weight", "A_log", "sinks", ".D")) else 1
    for name, buffer in model.named_buffers():
        if name.endswith(("layer_scalar", "correction_bias")):
            buffer += 0.1 * torch.randn_like(buffer)
