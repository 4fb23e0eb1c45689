"""Hugging Face folders to GGUF models. tests/interop holds the results to llama.cpp's converter."""

import io
import json

import numpy as np
import pytest

from harness.server import ok, refused, warnings_of
from support.small_llama import (
    LEADS,
    SPLIT,
    TENSORS,
    convert,
    field,
    only_pieces,
    pieces,
    read,
    tokenizer_with,
)
from support.smallest import TOKENIZER


def test_a_folder_becomes_a_model_with_rope_pairs_side_by_side(server, tmp_path):
    endless = {"tokenizer_config.json": {"model_max_length": 10**30}}
    pairs, tensors = read(tmp_path, convert(server, files=endless, response="blob"))
    assert pairs["tokenizer.ggml.tokens"] == ["a", "b", "ab", "</s>", "[PAD4]", "[PAD5]"]
    assert pairs["tokenizer.ggml.token_type"] == [1, 1, 1, 3, 5, 5]
    assert pairs["tokenizer.ggml.merges"] == ["a b"]
    assert (pairs["tokenizer.ggml.pre"], pairs["tokenizer.ggml.eos_token_id"]) == ("gpt-2", 3)
    order = [4 * head + row for head in range(4) for row in (0, 2, 1, 3)]
    for kind in "weight", "bias":
        given = TENSORS[f"model.layers.0.self_attn.k_proj.{kind}"].astype("f4")
        np.testing.assert_array_equal(tensors[f"blk.0.attn_k.{kind}"], given[order], strict=True)


def test_rules_match_gguf_names(server):
    rules = [{"match": "token_embd.*", "scheme": "q8_0"}]
    job = ok(convert(server, scheme="q4_0", rules=rules)).json()
    schemes = {tensor["name"]: tensor["scheme"] for tensor in job["tensors"]}
    assert (schemes["token_embd.weight"], schemes["blk.0.attn_q.weight"]) == ("q8_0", "q4_0")


def test_weights_without_a_config_are_plain_tensors_if_that_is_allowed(server, tmp_path):
    reply = convert(server, files={"config.json": None}, response="blob", allow="will_not_load")
    assert read(tmp_path, reply)[1].keys() == TENSORS.keys()


def test_an_added_token_without_an_embedding_is_left_out(server):
    job = ok(convert(server, files={"added_tokens.json": {"<pad>": 6}})).json()
    assert warnings_of(job) == ["skipped_object"]


@pytest.mark.parametrize(
    ("config", "word"),
    [
        ({"architectures": ["GemmaForCausalLM"]}, "GemmaForCausalLM"),
        ({"architectures": 7}, "qwen3_moe"),
        ({"quantization_config": True}, "already quantized"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic"),
        ({"rope_parameters": {"full_attention": {}}}, "full_attention"),
        ({"architectures": ["Qwen2ForCausalLM"], "head_dim": 8}, "head_dim"),
        ({"vocab_size": 2**30}, "vocab_size"),
        ({"attention_bias": False}, "_proj.bias"),
    ],
)
def test_a_model_that_we_do_not_know_is_not_guessed_at(server, config, word):
    refused(convert(server, config), 422, "unsupported_model", word)


@pytest.mark.parametrize(
    ("config", "word"),
    [
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"num_attention_heads": 64}, "head_dim"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"hidden_size": None}, "hidden_size"),
        ({"hidden_size": "32"}, "hidden_size"),
        ({"vocab_size": 2**62}, "vocab_size"),
        ({"rope_theta": 1e300}, "rope_theta"),
        ({"rope_scaling": "yarn"}, "rope_scaling"),
        ({"rope_scaling": {"type": "llama3"}}, "factor"),
        ({"num_hidden_layers": 2}, "model.layers.1.input_layernorm.weight"),
        ({"tie_word_embeddings": False}, "lm_head.weight"),
    ],
)
def test_a_config_that_cannot_be_right_is_refused(server, config, word):
    refused(convert(server, config), 400, "malformed_file", word)


def test_tensors_must_be_floats_of_the_shapes_in_the_config(server):
    reply = convert(server, {"intermediate_size": 96})
    refused(reply, 422, "dimension_mismatch", "gate_proj", "[64, 32]", "[96, 32]")
    reply = convert(server, tensors={"model.norm.weight": np.ones(32, "i1")})
    refused(reply, 422, "unsupported_model", "model.norm.weight", "i8")


UNSUPPORTED, MALFORMED = (422, "unsupported_model"), (400, "malformed_file")


@pytest.mark.parametrize(
    ("files", "problem", "word"),
    [
        ({"tokenizer.json": None}, UNSUPPORTED, "tokenizer.model"),
        (tokenizer_with(pre_tokenizer=SPLIT), UNSUPPORTED, "[aeiou]+"),
        (tokenizer_with(normalizer={"type": "Lowercase"}), UNSUPPORTED, "Lowercase"),
        (tokenizer_with({"type": "Unigram", "vocab": [["a", 0.0]]}), UNSUPPORTED, "Unigram"),
        (
            tokenizer_with(post_processor=LEADS) | {"tokenizer_config.json": {"bos_token": "a"}},
            UNSUPPORTED,
            "bos_token",
        ),
        (tokenizer_with({"vocab": {"a": 6}}), (422, "dimension_mismatch"), "vocab_size"),
        (tokenizer_with({"vocab": {"a": -1}}), (400, "invalid_json"), "id"),
        (tokenizer_with({"merges": [["a"]]}), (400, "invalid_json"), "merge"),
        (tokenizer_with({"merges": []}), MALFORMED, "merges"),
        (tokenizer_with(added_tokens=[{"id": 4, "content": "a"}]), MALFORMED, "twice"),
        (tokenizer_with(added_tokens=[{}]), MALFORMED, "added token"),
        (tokenizer_with(version="1" * (64 << 20)), (413, "too_large"), "64 MiB"),
        ({"tokenizer_config.json": {"chat_template": [{}]}}, MALFORMED, "chat_template"),
        (only_pieces(pieces(trainer=b"\x18\x01")), UNSUPPORTED, "BPE"),
        (only_pieces(pieces(trainer=b"\x18\x02")), UNSUPPORTED, "byte fallback"),
        (only_pieces(pieces(normalizer=field(2, b"map"))), UNSUPPORTED, "normalizes"),
    ],
)
def test_a_tokenizer_that_llama_cpp_would_not_run_alike_is_refused(server, files, problem, word):
    refused(convert(server, files=files), *problem, word)


def test_a_sentencepiece_model_without_a_dummy_prefix_says_so(server, tmp_path):
    files = only_pieces(pieces(normalizer=b"\x18\0"))
    pairs, _ = read(tmp_path, convert(server, files=files, response="blob"))
    assert pairs["tokenizer.ggml.scores"][:2] == [-1, -1]
    assert pairs["tokenizer.ggml.add_space_prefix"] is False


def test_a_tokenizer_that_is_cut_short_anywhere_is_refused(server):
    text = json.dumps(TOKENIZER).encode()
    for end in range(1, len(text)):
        reply = convert(server, files={"tokenizer.json": text[:end]})
        refused(reply, 400, "invalid_json", "tokenizer.json")
    for end in range(1, len(pieces()) - len(field(3, b""))):
        reply = convert(server, files=only_pieces(pieces()[:end]))
        assert reply.status_code in (400, 422) and "tokenizer.model" in reply.text


def test_the_order_of_values_in_the_file_makes_no_difference(server):
    def archived(order):
        out = io.BytesIO()
        np.savez(out, **{name: x.astype("f2", order=order) for name, x in TENSORS.items()})
        files = {"model.safetensors": None, "model.npz": out.getvalue()}
        return ok(convert(server, files=files, response="blob")).content

    assert archived("F") == archived("C")
