"""A very small folder of each described architecture, with random weights."""

import json
from pathlib import Path

from harness.files import pack, weights

MODELS = json.loads((Path(__file__).parents[1] / "fixtures/shapes.json").read_text())
ENCODERS = "bert", "roberta"
DECODERS = [kind for kind in MODELS if kind not in ENCODERS]
TOKENIZER = {
    "added_tokens": [{"id": 3, "content": "</s>", "special": True}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]},
}


def folder(kind):
    shapes = enumerate(MODELS[kind]["shapes"].items())
    tensors = {name: weights(*shape, seed=i).astype("f2") for i, (name, shape) in shapes}
    return {
        "config.json": json.dumps(MODELS[kind]["config"]).encode(),
        "tokenizer.json": json.dumps(TOKENIZER).encode(),
        "model.safetensors": pack(tensors),
    }
