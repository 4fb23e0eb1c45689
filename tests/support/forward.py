"""A Llama's forward pass in NumPy and f64, and what a quantized one loses by it.

tests/interop holds quantd to transformers; this serves the tests that run without PyTorch.
"""

import json

import numpy as np

from harness.files import body_of, unpack
from harness.server import as_query, ok


def ids_for(count, vocabulary=32, seed=0):
    return np.random.default_rng(seed).integers(0, vocabulary, count)


def send(server, folder, text, path="/quantize", quantized=None, **options):
    """`text` is bytes or token ids, and `quantized` a file's bytes or a folder's files."""
    form = [("file", each) for each in folder.items()]
    if text is not None:
        form.append(("text", ("text", body_of(text))))
    if quantized is not None:
        files = quantized if isinstance(quantized, dict) else {"quantized": quantized}
        form += [("quantized", each) for each in files.items()]
    return server.post(path, files=form, params=as_query(options))


def quality(server, folder, quantized, text, **options):
    return ok(send(server, folder, text, "/evaluate", quantized, **options)).json()["quality"]


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def run(folder, sequences, tensors=None, inputs=None, rounds=lambda x, name: x):
    """Log-probabilities and each layer's states. `inputs` gets those of each matrix, by name."""
    config = json.loads(folder["config.json"])
    w = {k: v.astype("f8") for k, v in (tensors or unpack(folder["model.safetensors"])).items()}
    (batch, length), head = sequences.shape, config["head_dim"]
    angles = np.outer(np.arange(length), config["rope_theta"] ** -(np.arange(0, head, 2) / head))
    angles = np.tile(angles, 2)

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * w[name]

    def linear(x, name):
        if inputs is not None:
            inputs[f"{name}.weight"] = x.reshape(-1, x.shape[-1])
        return rounds(x, name) @ w[f"{name}.weight"].T

    def heads(x):
        x = x.reshape(batch, length, -1, head).swapaxes(1, 2)
        return np.repeat(x, config["num_attention_heads"] // x.shape[1], 1)

    def turn(x):
        front, back = np.split(x, 2, -1)
        return x * np.cos(angles) + np.concatenate([-back, front], -1) * np.sin(angles)

    h, states = w["model.embed_tokens.weight"][sequences], []
    for at in (f"model.layers.{layer}" for layer in range(config["num_hidden_layers"])):
        x = norm(h, f"{at}.input_layernorm.weight")
        q, k, v = (heads(linear(x, f"{at}.self_attn.{part}_proj")) for part in "qkv")
        scores = turn(q) @ turn(k).swapaxes(2, 3) / np.sqrt(head)
        mixed = np.exp(log_softmax(np.where(np.tri(length, dtype=bool), scores, -np.inf))) @ v
        h = h + linear(mixed.swapaxes(1, 2).reshape(batch, length, -1), f"{at}.self_attn.o_proj")
        x = norm(h, f"{at}.post_attention_layernorm.weight")
        gate, up = linear(x, f"{at}.mlp.gate_proj"), linear(x, f"{at}.mlp.up_proj")
        h = h + linear(gate / (1 + np.exp(-gate)) * up, f"{at}.mlp.down_proj")
        states.append(h)
    output = "model.embed_tokens" if config["tie_word_embeddings"] else "lm_head"
    return log_softmax(linear(norm(h, "model.norm.weight"), output)), states
