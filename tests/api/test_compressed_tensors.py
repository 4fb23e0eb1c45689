"""The folder's bytes, held to numpy. tests/interop has transformers load it."""

import json

import numpy as np
import pytest

from harness.files import FLOATS, header_of, tar, unpack, untar, weights
from harness.server import ok, refused, warnings_of

LAYER = "model.layers.0.mlp.up_proj"
NAMES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}


def send(server, tensors, config=None, **options):
    named = {
        "config.json": config or {},
        "tokenizer.json": b"{ }",
        "vocab.txt": b"",
        "model.safetensors": tensors,
    }
    return server.send_files(named, format="compressed-tensors", **options)


def convert(server, tensors, config=None, **options):
    job = ok(send(server, tensors, config, **options)).json()
    folder = untar(server.result(job))
    return (
        job,
        unpack(folder["model.safetensors"]),
        json.loads(folder["config.json"])["quantization_config"],
    )


@pytest.mark.parametrize("dtype", NAMES)
@pytest.mark.parametrize(
    "bits, options, run",
    [
        (4, {}, 128),
        (8, {}, 256),
        (4, {"granularity": "tensor"}, 600 * 256),
        (8, {"group_size": 32}, 32),
    ],
)
def test_codes_are_chosen_for_the_scales_as_they_are_stored(server, dtype, bits, options, run):
    x = weights(600, 256).astype(FLOATS[dtype])
    job, entries, _ = convert(
        server,
        {f"{LAYER}.weight": x},
        {"torch_dtype": NAMES[dtype]},
        scheme=f"int{bits}",
        **options,
    )
    top, runs = 2 ** (bits - 1), x.astype("f4").reshape(-1, run)
    scales = (abs(runs).max(1, keepdims=True) / np.float32(top - 1)).astype(x.dtype)
    stored = entries[f"{LAYER}.weight_scale"]
    assert stored.dtype == x.dtype and stored.tobytes() == scales.tobytes()
    codes = np.clip(np.rint(runs / scales.astype("f4")), -top, top - 1)
    words = (codes + top).astype("u4").reshape(600, -1, 32 // bits) << np.arange(
        0, 32, bits, dtype="u4"
    )
    assert np.array_equal(entries[f"{LAYER}.weight_packed"], words.sum(2, dtype="u4").view("i4"))
    assert entries[f"{LAYER}.weight_shape"].tolist() == [600, 256]
    assert np.array_equal(np.float32(job["tensors"][0]["scales"]), scales.astype("f4").ravel())
    decoded = unpack(server.blob(b"", "/dequantize", source=f"job://{job['id']}", to="f32"))
    assert np.array_equal(
        decoded[f"{LAYER}.weight"], (codes * scales.astype("f4")).reshape(x.shape)
    )


def test_a_scale_too_small_for_f16_neither_vanishes_nor_clips(server):
    x = np.float16([[2**-24] * 32, [0] * 32, [170 * 2**-24] * 32])
    job, entries, _ = convert(server, {f"{LAYER}.weight": x})
    assert (entries[f"{LAYER}.weight_scale"] > 0).all()
    assert job["tensors"][0]["stats"]["max_error"] == 0


def test_the_folder_keeps_its_other_files_and_settings(server):
    config = {"rms_norm_eps": 1e-5, "name": "\u00e9"}
    folder = untar(
        ok(send(server, {f"{LAYER}.weight": weights(2, 32)}, config, response="blob")).content
    )
    assert (folder["tokenizer.json"], folder["vocab.txt"]) == (b"{ }", b"")
    assert json.loads(folder["config.json"]).items() > config.items()
    assert header_of(folder["model.safetensors"])["__metadata__"] == {"format": "pt"}


def test_what_is_no_linear_layer_is_kept_and_ignored(server):
    kept = ["model.embed_tokens", "lm_head", "model.layers.0.mlp.gate", "odd_one", "x.q_proj"]
    tensors = {f"{name}.weight": weights(4, 128) for name in [LAYER, *kept]} | {
        "x.q_proj.weight": weights(4, 33),
        f"{LAYER}.weight": weights(16, 128),
    }
    job, entries, config = convert(server, tensors, {"tie_word_embeddings": False})
    assert config["ignore"] == kept and [w["tensor"] for w in job["warnings"]] == [
        "odd_one.weight",
        "x.q_proj.weight",
    ]
    assert all(
        np.array_equal(entries[f"{name}.weight"], tensors[f"{name}.weight"]) for name in kept
    )
    named = convert(server, tensors, rules=[{"match": "*embed*", "scheme": "int8"}])[0]
    assert named["warnings"][0]["tensor"] == "model.embed_tokens.weight"
    rules = [{"match": "lm_head.*", "scheme": "int8"}, {"match": "odd*", "scheme": "int8"}]
    assert convert(server, tensors, {"tie_word_embeddings": False}, rules=rules)[2]["ignore"] == [
        kept[0],
        kept[2],
        kept[4],
    ]


@pytest.mark.parametrize(
    "cols, strategy, size", [(576, "group", 64), (96, "group", 32), (40, "channel", None)]
)
def test_groups_shrink_to_divide_the_row(server, cols, strategy, size):
    job, _, config = convert(server, {f"{LAYER}.weight": weights(4, cols)}, scheme="int4")
    settings = config["config_groups"]["group_0"]["weights"]
    assert (warnings_of(job), settings["strategy"], settings["group_size"]) == (
        ["scheme_fallback"],
        strategy,
        size,
    )


def test_what_loaders_would_refuse_is_refused_at_planning(server):
    tensors = {f"{LAYER}.weight": weights(4, 128)}
    refused(
        server.send(tensors, format="compressed-tensors"), 422, "unsupported_model", "config.json"
    )
    refused(send(server, tensors, b"{oops"), 400, "malformed_file", "config.json", "line 1")
    refused(send(server, tensors, {"model_type": "imagegpt"}), 422, "unsupported_model", "Conv1D")
    refused(send(server, tensors, {"quantization_config": {}}), 422, "unsupported_model", "already")
    refused(send(server, tensors, exclude="*"), 422, "unsupported_model", "no linear layer")
    refused(send(server, tensors, scheme="q4_0"), 400, "invalid_option", "int8, int4 or fp8_e4m3")
    one_scale = {"symmetric": False, "granularity": "tensor"}
    refused(send(server, tensors, **one_scale), 400, "invalid_option", "symmetric")
    refused(send(server, tensors, axis=1), 400, "invalid_option", "axis")


def test_a_folder_that_we_cannot_decode_is_not_passed_off_as_decoded(server):
    folder = untar(ok(send(server, {f"{LAYER}.weight": weights(4, 128)}, response="blob")).content)
    assert "already_quantized" in warnings_of(server.job(tar(folder), allow="mostly_unquantized"))
    folder["config.json"] = folder["config.json"].replace(
        b'"symmetric": true', b'"symmetric": false'
    )
    refused(server.send(tar(folder), "/dequantize"), 422, "unsupported_model", LAYER)
