"""ggml's codebook types, decoded by the gguf package. tests/interop holds them to libggml."""

import gguf
import numpy as np
import pytest

from harness.files import pack, tar, unpack, untar, weights
from harness.server import as_query, ok, refused, warnings_of
from support import seeded
from support.forward import ids_for, send

CODEBOOKS = ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"]
SHAPES = seeded.gguf_shapes("llama")
MODEL = seeded.gguf_model("llama", SHAPES)


def decode(blob, scheme, name="tensor"):
    kind = gguf.GGMLQuantizationType[scheme.upper()]
    return gguf.quants.dequantize(unpack(blob)[f"{name}.qdata"], kind)


def with_importance(server, body, shapes, **options):
    form = {"file": body, "importance": ("importance.dat", seeded.importance_file(shapes))}
    return ok(server.post("/quantize", files=form, data=as_query(options))).json()


def vectors_of(scheme):
    """All that a codebook can give to a word's values, from the gguf package's own table."""
    reader = getattr(gguf.quants, scheme.upper())
    reader.init_grid()
    words = reader.grid.reshape(reader.grid_shape).astype("f8")
    return np.vstack([words + 0.125, words - 0.125]) if scheme == "iq1_m" else words / words.min()


@pytest.mark.parametrize("scheme", [*CODEBOOKS, "nvfp4"])
def test_every_instruction_set_writes_the_blocks_that_gguf_decodes(isa_servers, scheme):
    [blob] = {server.blob(weights(9, 768), scheme=scheme) for server in isa_servers}
    ours = unpack(isa_servers[0].blob(blob, "/dequantize"))["tensor"]
    np.testing.assert_array_equal(ours, decode(blob, scheme))


@pytest.mark.parametrize("scheme", ["iq1_m", "iq2_s", "iq3_s"])
def test_no_word_is_nearer_than_the_one_that_is_stored(server, scheme):
    x, words = weights(2, 512), vectors_of(scheme)
    job = server.job(x, scheme=scheme)
    [tensor], width = job["tensors"], words.shape[1]
    misses = ((decode(server.result(job), scheme) - x).reshape(-1, width) ** 2).sum(1)
    scales = np.repeat(tensor["scales"], tensor["group_size"] // width)[:, None, None]
    values = (x if scheme == "iq1_m" else abs(x)).reshape(-1, 1, width)
    least = ((values - scales * words) ** 2).sum(2).min(1)
    assert misses.sum() == pytest.approx(least.sum(), rel=1e-3)


def test_more_bits_leave_less_error(server):
    x = weights(16, 1024)
    errors = [server.job(x, scheme=name)["tensors"][0]["stats"]["rmse"] for name in CODEBOOKS]
    assert (np.diff(errors) < 0).all() and errors[0] < 0.5 * x.std()


@pytest.mark.parametrize("scheme", CODEBOOKS)
def test_a_codebook_warns_unless_it_has_importance(server, scheme):
    tensors = {"w": weights(4, 256)}
    assert "missing_importance" in warnings_of(server.job(tensors, scheme=scheme))
    weighted = with_importance(server, pack(tensors), {"w": (4, 256)}, scheme=scheme)
    assert set(warnings_of(weighted)) <= {"high_error"}


@pytest.mark.parametrize("scheme", [*CODEBOOKS, "q1_0", "nvfp4"])
def test_factors_out_of_range_are_refused_or_warned_of(server, scheme):
    refused(server.send(np.full(256, -1e9, "f4"), scheme=scheme), 422, "out_of_range", scheme)
    assert "scale_underflow" in warnings_of(server.job(weights(256) * 1e-12, scheme=scheme))


def test_auto_goes_down_to_codebooks_without_importance_only_if_it_must(server):
    tensors = {name: weights(32, 512, seed=seed) for seed, name in enumerate("abcdef")}
    options = {"scheme": "auto", "format": "gguf"}
    small, large = (server.job(tensors, target_bpw=bits, **options) for bits in (1.8, 3.1))
    assert 1.7 < small["bits_per_weight"] <= 1.8
    assert {t["scheme"] for t in small["tensors"]} <= set(CODEBOOKS)
    assert "missing_importance" in warnings_of(small) and large["warnings"] == []
    shapes = {name: x.shape for name, x in tensors.items()}
    weighted = with_importance(server, pack(tensors), shapes, target_bpw=3.1, **options)
    assert {t["scheme"] for t in weighted["tensors"]} & set(CODEBOOKS)


def test_a_model_of_codebooks_decodes_to_what_its_job_reported(server):
    job = with_importance(server, MODEL, SHAPES, scheme="iq2_m")
    decoded, given = (
        unpack(server.blob(blob, "/dequantize", to="f32", format="safetensors"))
        for blob in (server.result(job), server.blob(MODEL, scheme="keep"))
    )
    words = [t for t in job["tensors"] if t["scheme"] in CODEBOOKS]
    assert {t["scheme"] for t in words} == {"iq2_s", "iq3_s"}
    for tensor in words:
        miss = decoded[tensor["name"]] - given[tensor["name"]]
        assert np.sqrt((miss**2).mean()) == pytest.approx(tensor["stats"]["rmse"], rel=1e-4)


def test_nvfp4_is_the_preset_where_it_has_samples_and_no_other_format(server):
    folder, options = seeded.folder("Llama", width=64), {"context": 16, "tokens": 64}
    preset = ok(send(server, folder, ids_for(80), scheme="nvfp4", **options)).json()
    assert any(
        "global_scale" in name for name in unpack(untar(server.result(preset))["model.safetensors"])
    )
    blocks = ok(send(server, folder, ids_for(80), scheme="nvfp4", format="gguf", **options)).json()
    for job in blocks, server.job(tar(folder), scheme="nvfp4"):
        assert "nvfp4" in {tensor["scheme"] for tensor in job["tensors"]}
