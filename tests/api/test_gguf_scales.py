"""A GGUF file's `.scale` tensors are a part of its matrices, as llama.cpp multiplies by them."""

import gguf
import numpy as np
import pytest

from harness.files import npy, tar, unpack, weights
from harness.server import ok, warnings_of
from support import seeded
from support.forward import ids_for

NVFP4 = gguf.GGMLQuantizationType.NVFP4


def written(path, tensors, architecture="test", pairs=()):
    writer = gguf.GGUFWriter(path, architecture)
    for field in pairs:
        writer.add_key_value(field.name, field.contents(), *field.types)
    for name, x in tensors.items():
        writer.add_tensor(name, x, raw_dtype=NVFP4 if x.dtype == "u1" else None)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.read_bytes()


def blocks(*shape):
    """Four scales in fp8, and 64 codes."""
    made = np.random.default_rng(0).integers(0, 256, (*shape[:-1], shape[-1] // 64, 36), "u1")
    made[..., :4] = made[..., :4] % 64 + 56
    return made.reshape(*shape[:-1], -1)


def decoded(server, blob):
    return unpack(server.blob(blob, "/dequantize", format="safetensors"))


@pytest.fixture
def model(tmp_path):
    """The file, and the weights that it stands for."""
    matrices = {"blk.0.attn_q": blocks(40, 4224), "blk.0.ffn_down_exps": blocks(3, 5, 256)}
    tensors, wanted = {}, {}
    for name, x in matrices.items():
        scales = abs(weights(len(x) if x.ndim == 3 else 1)) / 100
        tensors |= {f"{name}.weight": x, f"{name}.scale": scales, f"{name}.input_scale": 2 * scales}
        wanted[f"{name}.weight"] = (gguf.dequantize(x, NVFP4).T * scales).T
    return tensors, wanted


def test_dequantizing_applies_them(server, tmp_path, model):
    np.testing.assert_equal(decoded(server, written(tmp_path / "m", model[0])), model[1])


@pytest.mark.parametrize("scheme", ["q8_0", "keep", "nvfp4"])
def test_quantizing_again_applies_them_or_keeps_them(server, tmp_path, model, scheme):
    job = server.job(written(tmp_path / "m", model[0]), format="gguf", scheme=scheme)
    assert len(job["tensors"]) == (2 if scheme == "q8_0" else 6)
    assert scheme == "keep" or "already_quantized" in warnings_of(job)
    for name, x in decoded(server, server.result(job)).items():
        assert np.linalg.norm(x - model[1][name]) <= 0.01 * (scheme == "q8_0") * np.linalg.norm(x)


def test_gemma_4_keeps_the_tensor_that_it_needs(server, tmp_path, model):
    found = decoded(server, written(tmp_path / "m", model[0], "gemma4"))
    np.testing.assert_equal(found, model[1] | {"blk.0.ffn_down_exps.scale": np.ones(3)})


def test_evaluating_applies_them(server, tmp_path):
    folder = seeded.folder("Llama", width=64, dtype="f32")
    (tmp_path / "plain").write_bytes(server.blob(tar(folder), format="gguf", scheme="f32"))
    reader = gguf.GGUFReader(tmp_path / "plain")
    tensors = {each.name: each.data for each in reader.tensors}
    pairs = [f for name, f in reader.fields.items() if name.startswith(("llama.", "tokenizer."))]
    up, x, scale = "blk.0.ffn_up", blocks(64, 64), np.float32([0.001])
    plain = tensors | {f"{up}.weight": gguf.dequantize(x, NVFP4) * scale}
    packed = tensors | {f"{up}.weight": x, f"{up}.scale": scale}
    files = [written(tmp_path / "m", each, "llama", pairs) for each in (plain, packed)]
    for original, other in files, files[::-1]:
        form = {"file": original, "quantized": other, "text": npy(ids_for(128))}
        job = ok(server.post("/evaluate", files=form, params={"context": 64})).json()
        assert job["quality"]["kl_divergence"] < 1e-9
