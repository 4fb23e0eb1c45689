"""Which scheme vLLM picks for each layer of a Llama, and which folders it refuses."""

import pytest

from harness.files import untar
from harness.server import ok
from support import seeded
from support.cli import write_folder
from support.forward import ids_for, send
from support.vllm_loader import built

FOLDER = seeded.folder("Llama", width=512, intermediate_size=768)
CHOSEN = {
    "w4a16": "WNA16",
    "w4a16_asym": "WNA16",
    "w8a16": "WNA16",
    "w8a8": "W8A8Int8",
    "fp8": "W8A8Fp8",
    "fp8_dynamic": "W8A8Fp8",
    "fp8_block": "W8A8Fp8",
    "nvfp4": "W4A4Fp4",
    "nvfp4a16": "W4A4Fp4",
    "mxfp4": "W4A4Mxfp4",
    "mxfp4a16": "W4A4Mxfp4",
    "int4": "WNA16",
    "int8": "WNA16",
    "fp8_e4m3": "W8A16Fp8",
}


def make(server, folder, text=None, **options):
    """Gives quantd's doubts about vLLM."""
    job = ok(send(server, FOLDER, text, format="compressed-tensors", **options)).json()
    write_folder(folder, untar(server.result(job)))
    return [warning for warning in job["warnings"] if warning["code"] == "vllm_limit"]


def schemes_of(folder):
    with built(folder) as (model, tensors):
        model.load_weights(tensors)
    found = [getattr(m, "scheme", None) for n, m in model.named_modules() if n.endswith("_proj")]
    assert len(found) == 8
    return [each and type(each).__name__.removeprefix("CompressedTensors") for each in found]


@pytest.mark.parametrize("scheme", CHOSEN)
def test_every_layer_gets_the_presets_scheme(server, tmp_path, scheme):
    doubts = make(server, tmp_path, ids_for(80), scheme=scheme, context=16, kv_cache="fp8")
    assert set(schemes_of(tmp_path)) == {CHOSEN[scheme]} and not doubts


@pytest.mark.parametrize(
    "options",
    [
        {"scheme": "auto", "target_bpw": 6.5},
        {"scheme": "w4a16", "rules": [{"match": "*.0.*.v_proj.*", "scheme": "fp8_dynamic"}]},
        {"scheme": "w8a8", "rules": [{"match": "*.1.*.up_proj.*", "scheme": "w4a16"}]},
    ],
)
def test_a_mixed_folder_has_a_scheme_for_every_layer(server, tmp_path, options):
    doubts = make(server, tmp_path, **options)
    assert all(schemes_of(tmp_path)) and not doubts


@pytest.mark.parametrize(
    "options",
    [
        {"scheme": "int8", "granularity": "tensor"},
        {"scheme": "fp8_e4m3", "group_size": 64},
        {"scheme": "int8", "exclude": "*k_proj*"},
    ],
)
def test_what_quantd_warns_of_is_indeed_refused(server, tmp_path, options):
    doubts = make(server, tmp_path, **options)
    assert doubts
    with pytest.raises((ValueError, NotImplementedError, AttributeError)):
        schemes_of(tmp_path)
