"""SmoothQuant leaves each kind of model computing just what it did, or leaves its norms alone."""

import pytest

from harness.files import unpack, untar
from harness.server import ok
from support import seeded
from support.forward import ids_for, send

IDS = ids_for(80)
OPTIONS = {"context": 16, "tokens": 64, "rounding": "nearest", "allow": "will_not_load"}
ATTENTION, FEED_FORWARD = "input_layernorm.weight", "post_attention_layernorm.weight"
WITH_BIASES = {name.replace("weight", "bias") for name in (ATTENTION, FEED_FORWARD)}
# The vectors of the last layer that get factors.
SMOOTHED = {
    "phi3": {ATTENTION, FEED_FORWARD},
    "gpt_neox": {ATTENTION, FEED_FORWARD} | WITH_BIASES,
    "gemma4_text": {ATTENTION, "pre_feedforward_layernorm.weight"},
    "granitemoehybrid with mamba": {ATTENTION, FEED_FORWARD},
    # A router shares the other norm.
    "qwen3_moe": {ATTENTION},
    "gpt_oss": {ATTENTION},
    "gemma4_text with experts": {ATTENTION},
    "deepseek_v3": {ATTENTION, *(f"self_attn.{part}_a_layernorm.weight" for part in ("q", "kv"))},
    # Gains that are stored less one, and no norm before a block.
    "gemma3_text": set(),
    "qwen3_5_text": set(),
    "olmo2": set(),
}


@pytest.mark.parametrize("kind", SMOOTHED)
def test_a_smoothed_model_predicts_exactly_what_it_did(server, kind):
    folder = seeded.decoder(kind)
    job = ok(send(server, folder, IDS, scheme="w8a8", **OPTIONS)).json()
    plain = ok(send(server, folder, IDS, scheme="int8", **OPTIONS)).json()
    assert job["quality"]["original_perplexity"] == plain["quality"]["original_perplexity"]

    given = unpack(folder["model.safetensors"])
    made = unpack(untar(server.result(job))["model.safetensors"])
    last = f".layers.{len(job['quality']['layers']) - 1}."
    vectors = [name for name in given if given[name].ndim == 1 and last in name]
    changed = {name.split(last)[1] for name in vectors if (made[name] != given[name]).any()}
    assert changed == SMOOTHED[kind]
