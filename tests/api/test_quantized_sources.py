"""Models that another tool has quantized. tests/interop holds each kind to its own reader."""

import json

import numpy as np
import pytest

from harness.files import pack, tar, unpack, untar, weights
from harness.server import ok, refused, warnings_of
from support import seeded
from support.forward import ids_for, send

PLAIN = seeded.folder("Llama", width=64, dtype="f32")
UP = "model.layers.0.mlp.up_proj"
CODES = np.random.default_rng(0).integers(-127, 128, (64, 64), "i1")
GGUF = {"format": "gguf", "scheme": "f32"}


def words(codes, bits):
    """Each row as a stream of bits, lowest first."""
    stream = (codes[..., None] >> np.arange(bits) & 1).reshape(len(codes), -1)
    return np.ascontiguousarray(np.packbits(stream.astype("u1"), 1, "little")).view("<i4")


def folder_with(tensors, **settings):
    named = unpack(PLAIN["model.safetensors"]) | {f"{UP}.weight": None}
    named |= {f"{UP}.{leaf}": x for leaf, x in tensors.items()}
    config = json.loads(PLAIN["config.json"]) | {"quantization_config": settings or None}
    weights_file = pack({name: x for name, x in sorted(named.items()) if x is not None})
    return PLAIN | {"config.json": json.dumps(config).encode(), "model.safetensors": weights_file}


def gptq(bits=3, parts=None, **settings):
    """The folder, and the plain one that it stands for."""
    random, scales = np.random.default_rng(0), weights(2, 64)
    codes, zeros = random.integers(0, 1 << bits, (64, 64)), random.integers(1, 1 << bits, (2, 64))
    groups = random.permutation(64).astype("i4") // 32
    stored = zeros - (settings.get("checkpoint_format") != "gptq_v2")
    tensors = {"qweight": words(codes, bits).T.copy(), "qzeros": words(stored, bits)}
    tensors |= {"scales": scales, "g_idx": groups, "bias": np.zeros(64, "f2")} | (parts or {})
    decoded = (codes - zeros[groups].T).astype("f4") * scales[groups].T
    settings = {"quant_method": "gptq", "bits": bits, "group_size": 32} | settings
    return folder_with(tensors, **settings), folder_with({"weight": decoded})


def tensors_of(server, blob):
    return {name: x.tobytes() for name, x in unpack(server.blob(blob, "/dequantize")).items()}


@pytest.mark.parametrize("form", ["gptq", "gptq_v2"])
def test_codes_that_cross_words_are_decoded_with_a_warning(server, form):
    packed, plain = gptq(checkpoint_format=form)
    job = server.job(tar(packed), **GGUF)
    assert warnings_of(job) == ["already_quantized"]
    wanted = server.blob(tar(plain), **GGUF)
    assert tensors_of(server, server.result(job)) == tensors_of(server, wanted)


def test_it_serves_for_compressed_tensors_and_for_text(server):
    packed, plain = gptq()
    ours, wanted = (
        untar(server.blob(tar(each), format="compressed-tensors")) for each in (packed, plain)
    )
    assert json.loads(ours["config.json"]) == json.loads(wanted["config.json"])
    for path, options in ("/quantize", {"scheme": "q4_0"}), ("/importance", {}):
        assert ok(send(server, packed, ids_for(400), path, context=32, **options)).json()["cost"]


@pytest.mark.parametrize(
    "folder, status, code, cause",
    [
        (gptq(quant_method="hqq"), 422, "unsupported_model", "'hqq'"),
        (gptq(checkpoint_format="marlin"), 422, "unsupported_model", "marlin"),
        (gptq(parts={"qzeros": None}), 400, "malformed_file", "`qzeros` is missing"),
        (gptq(parts={"qzeros": np.zeros((2, 8), "i4")}), 422, "dimension_mismatch", "qzeros"),
        (gptq(parts={"g_idx": np.full(64, 2, "i4")}), 400, "malformed_file", "g_idx"),
        (gptq(parts={"bias": np.ones(64, "f2")}), 422, "unsupported_model", "up_proj.bias"),
    ],
)
def test_what_cannot_be_decoded_is_refused_with_the_cause(server, folder, status, code, cause):
    refused(server.send(tar(folder[0]), **GGUF), status, code, cause)


@pytest.mark.parametrize(
    "tensors, settings, cause",
    [
        ({"weight": CODES, "weight_scale": weights(64)}, {}, "no `quantization_config`"),
        ({"weight": CODES, "SCB": weights(64)}, {}, "no `quantization_config`"),
        ({"weight": CODES.view("u4"), "scales": weights(64)}, {}, "no `quantization_config`"),
        ({"weight_packed": CODES.view("i4")}, {"quant_method": "compressed-tensors"}, "no scales"),
        ({"weight": CODES, "scale": weights(64)}, {"quant_method": "fp8"}, "no scales"),
        (
            {"weight": CODES, "weight_scale": weights(64), "weight_scale_2": weights(1)},
            {"quant_method": "fp8"},
            "weight_scale_2",
        ),
    ],
)
def test_no_codes_or_scales_are_left_behind_in_silence(server, tensors, settings, cause):
    reply = server.send(tar(folder_with(tensors, **settings)), format="compressed-tensors")
    assert reply.is_client_error and cause in reply.json()["detail"], reply.text


def test_the_first_configs_of_eight_bits_name_no_method(server):
    scales = abs(weights(64))
    packed = folder_with({"weight": CODES, "SCB": scales}, load_in_8bit=True)
    found = unpack(
        server.blob(server.blob(tar(packed), **GGUF), "/dequantize", format="safetensors")
    )
    wanted = CODES * scales[:, None] / 127
    np.testing.assert_allclose(found["blk.0.ffn_up.weight"], wanted, rtol=1e-6)
