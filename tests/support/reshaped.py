"""Folders of other architectures, made from the tensors of a Llama."""

import numpy as np

from harness.files import pack, unpack, weights
from support import seeded


def reshaped(family, change, **settings):
    """A Llama's folder, with what `change` gives in place of each tensor."""
    folder = seeded.folder(family, width=64, dtype="f32", **settings)
    given = unpack(folder["model.safetensors"]).items()
    tensors = {new: y for name, x in given for new, y in change(name, x)}
    return folder | {"model.safetensors": pack(tensors)}


def mixtral(experts=4, router_rank=64, without=None, **settings):
    def change(name, x):
        layer, _, part = name.partition("mlp.")
        if not part:
            return [(name, x)]
        leaf = {"gate": "w1", "down": "w2", "up": "w3"}[part.split("_")[0]]
        router = weights(experts, 64, seed=len(layer)) * (np.arange(64) < router_rank)
        stack = {f"experts.{e}.{leaf}": np.roll(x, e, 0) for e in range(experts)}
        named = (stack | {"gate": router.astype("f4")}).items()
        return [(f"{layer}block_sparse_moe.{n}.weight", y) for n, y in named if n != without]

    settings = {"num_local_experts": experts, "num_experts_per_tok": 2} | settings
    return reshaped("Mixtral", change, **settings)
