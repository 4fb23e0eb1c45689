"""An input that is already quantized gets the scheme that was asked for."""

import gguf
import numpy as np
import pytest

from harness.files import tar, weights
from harness.server import ok, warnings_of
from support import seeded
from support.forward import ids_for, send

FOLDER = seeded.folder("Llama")


@pytest.fixture(scope="module")
def q8_0(server):
    return server.blob(tar(FOLDER), format="gguf", scheme="q8_0")


def tensors_of(blob, folder):
    (path := folder / f"{hash(blob)}.gguf").write_bytes(blob)
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize(
    "options", [{"scheme": "q4_k_m"}, {"scheme": "q4_0"}, {"scheme": "auto", "target_bpw": 4}]
)
def test_a_q8_0_model_gives_the_file_that_its_decoded_values_give(server, q8_0, tmp_path, options):
    floats = server.blob(q8_0, scheme="f32")
    stored, decoded = tensors_of(q8_0, tmp_path), tensors_of(floats, tmp_path)
    for name, tensor in stored.items():
        assert np.array_equal(decoded[name].data, gguf.dequantize(tensor.data, tensor.tensor_type))
    job = server.job(q8_0, **options)
    assert set(warnings_of(job)) == {"already_quantized"} and job["bits_per_weight"] < 6
    ours, theirs = (
        tensors_of(blob, tmp_path) for blob in (server.result(job), server.blob(floats, **options))
    )
    for name, tensor in theirs.items():
        if tensor.tensor_type != stored[name].tensor_type:
            assert ours[name].data.tobytes() == tensor.data.tobytes(), name


def test_with_text_the_report_shows_what_the_second_rounding_lost(server, q8_0):
    sizes = {"tokens": 256, "context": 64}
    job = ok(send(server, {"m.gguf": q8_0}, ids_for(2000), scheme="q4_0", **sizes)).json()
    assert job["bits_per_weight"] < 5 and job["quality"]["kl_divergence"] > 1e-5


def test_tensors_that_keep_their_scheme_or_are_excluded_keep_their_bytes(server, q8_0, tmp_path):
    assert server.blob(q8_0, scheme="q8_0") == q8_0
    name = "blk.1.ffn_up.weight"
    kept = tensors_of(server.blob(q8_0, scheme="q4_0", exclude=name), tmp_path)[name]
    assert kept.data.tobytes() == tensors_of(q8_0, tmp_path)[name].data.tobytes()


@pytest.mark.parametrize(
    "first", [{"scheme": "int8"}, {"scheme": "uint8", "granularity": "tensor"}]
)
def test_a_safetensors_result_is_decoded_too(server, first):
    once = server.blob({"a": weights(300, 512), "b": weights(3, 5, 128).astype("f2")}, **first)
    job = server.job(once, scheme="int4")
    assert warnings_of(job) == ["already_quantized"] * 2
    assert server.result(job) == server.blob(server.blob(once, "/dequantize"), scheme="int4")


def test_a_few_quantized_tensors_among_plain_ones_are_kept(server):
    tensors = {"small": weights(4, 128), "large": weights(64, 128)}
    once = server.blob(tensors, exclude="large")
    job = server.job(once, scheme="int4")
    assert {t["name"]: t["scheme"] for t in job["tensors"]} == {"small": "int8", "large": "int4"}
    assert "kept as it is" in job["warnings"][0]["detail"]
