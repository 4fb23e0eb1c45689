"""A small model's folder, as the bytes of its files."""

import json

from harness.files import pack, weights

INDEX = "model.safetensors.index.json"
SHARDS = {
    "part 1+é.safetensors": {"model.layers.0.mlp.up_proj.weight": weights(64, 128)},
    "part-2.safetensors": {"model.layers.1.mlp.up_proj.weight": weights(32, 128, seed=1)},
}
FIRST, SECOND = SHARDS
WHOLE = SHARDS[FIRST] | SHARDS[SECOND]
SHARDED = {name: pack(tensors) for name, tensors in SHARDS.items()} | {
    INDEX: json.dumps({"weight_map": {t: name for name in SHARDS for t in SHARDS[name]}}).encode()
}
FOLDER = SHARDED | {"config.json": b"{}", "merges.txt": b"", "logo.png": b"# Not needed"}
