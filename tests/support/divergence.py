"""What a quantized model has lost, by `quantd evaluate` and by transformers."""

import json

import numpy as np
import torch
import transformers

from support.cli import quantd

CONTEXT = 128
IDS = np.random.default_rng(0).integers(0, 900, (3, CONTEXT))


def report(*words):
    return json.loads(quantd(*map(str, words), "--json").stdout)


def evaluate(original, other, text, context=CONTEXT, *more):
    flags = "--quantized", other, "--text", text, "--context", context, *more
    return report("evaluate", original, *flags)["quality"]


def predictions(path, ids=IDS):
    model = transformers.AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
    with torch.no_grad():
        return model(torch.from_numpy(ids)).logits[:, CONTEXT // 2 : -1].double().log_softmax(-1)


def divergence(p, q):
    return (p.exp() * (p - q)).sum(-1).mean().item()
