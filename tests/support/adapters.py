"""A small Llama, and LoRA adapters for it."""

import json

from harness.files import pack, weights
from harness.server import as_query
from support import seeded

BASE = seeded.folder("Llama", width=64, dtype="f32")
UP = "model.layers.1.mlp.up_proj"
A, B = weights(4, 64, seed=1), weights(64, 4, seed=2)
GGUF = {"format": "gguf", "scheme": "q8_0"}


def adapter(tensors=None, **settings):
    named = {f"{UP}.lora_A.weight": A, f"{UP}.lora_B.weight": B} | (tensors or {})
    return {
        "adapter_config.json": json.dumps({"peft_type": "LORA", "r": 4} | settings).encode(),
        "adapter_model.safetensors": pack(
            {f"base_model.model.{name}": x for name, x in named.items() if x is not None}
        ),
    }


def send(server, lora, base=BASE, path="/quantize", more=(), **options):
    form = [("file", each) for each in base.items()] + [("adapter", e) for e in lora.items()]
    return server.post(path, files=[*form, *more], params=as_query(options))
