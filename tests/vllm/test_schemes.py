"""vLLM's own package reads each folder's config, and picks a scheme for each layer that it builds.

Its kernels need a GPU, so they are mocked and nothing is run. It is told that it has a Blackwell.
"""

import json
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
from vllm.config import DeviceConfig, VllmConfig, set_current_vllm_config
from vllm.model_executor import parameter
from vllm.model_executor.layers.quantization.compressed_tensors import compressed_tensors as vllm
from vllm.platforms import current_platform
from vllm.platforms.interface import DeviceCapability

from harness.files import unpack, untar
from harness.server import ok
from support import seeded
from support.forward import ids_for, send
from vllm import distributed

FOLDER = seeded.folder("Llama", width=512, intermediate_size=768)
FUSED = {"qkv_proj": ["q_proj", "k_proj", "v_proj"], "gate_up_proj": ["gate_proj", "up_proj"]}
LAYERS = [
    f"model.layers.{layer}.{name}"
    for layer in range(2)
    for name in ("self_attn.qkv_proj", "self_attn.o_proj", "mlp.gate_up_proj", "mlp.down_proj")
]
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


@pytest.fixture(autouse=True)
def blackwell(monkeypatch):
    monkeypatch.setattr(current_platform, "get_device_capability", lambda: DeviceCapability(10, 0))
    monkeypatch.setattr(parameter, "get_tensor_model_parallel_rank", lambda: 0)
    for module in parameter, distributed:
        monkeypatch.setattr(module, "get_tensor_model_parallel_world_size", lambda: 1)
    for module in [m for name, m in sys.modules.items() if "compressed_tensors.schemes." in name]:
        for name in filter(lambda name: name.endswith("_linear_kernel"), vars(module)):
            monkeypatch.setattr(module, name, lambda *_, **__: MagicMock(__name__="kernel"))
    config = VllmConfig(device_config=DeviceConfig("cpu"))
    with set_current_vllm_config(config), monkeypatch.context() as patch:
        patch.setattr(config, "model_config", SimpleNamespace(dtype=torch.bfloat16))
        yield


def made(server, text=None, **options):
    job = ok(send(server, FOLDER, text, format="compressed-tensors", **options)).json()
    files = untar(server.result(job))
    settings = json.loads(files["config.json"])["quantization_config"]
    config = vllm.CompressedTensorsConfig.from_config(settings)
    config.packed_modules_mapping = FUSED
    doubts = [w for w in job["warnings"] if w["code"] == "vllm_limit"]
    return config, doubts, unpack(files["model.safetensors"])


def schemes_of(config):
    found = (config.get_scheme(torch.nn.Linear(1, 1), name) for name in LAYERS)
    return [each and type(each).__name__.removeprefix("CompressedTensors") for each in found]


@pytest.mark.parametrize("scheme", CHOSEN)
def test_every_layer_gets_the_presets_scheme(server, scheme):
    config, doubts, entries = made(server, ids_for(80), scheme=scheme, context=16, kv_cache="fp8")
    assert set(schemes_of(config)) == {CHOSEN[scheme]} and not doubts
    assert config.get_scheme(torch.nn.Linear(1, 1), "lm_head") is None
    assert config.kv_cache_scheme
    vllm.CompressedTensorsKVCacheMethod.validate_kv_cache_scheme(config.kv_cache_scheme)

    layer, name = torch.nn.Module(), "model.layers.0.mlp.down_proj"
    config.get_scheme(torch.nn.Linear(1, 1), name).create_weights(
        layer=layer,
        input_size=768,
        input_size_per_partition=768,
        output_size=512,
        output_partition_sizes=[512],
        params_dtype=torch.bfloat16,
        weight_loader=lambda *_: None,
    )
    ours = {k.removeprefix(f"{name}."): x for k, x in entries.items() if k.startswith(name)}
    assert {k: x.shape for k, x in ours.items()} == {
        k: x.shape for k, x in layer.named_parameters()
    }


@pytest.mark.parametrize(
    "options",
    [
        {"scheme": "auto", "target_bpw": 6.5},
        {"scheme": "w4a16", "rules": [{"match": "*.0.*.v_proj.*", "scheme": "fp8_dynamic"}]},
        {"scheme": "w8a8", "rules": [{"match": "*.1.*.up_proj.*", "scheme": "w4a16"}]},
    ],
)
def test_a_mixed_folder_has_a_scheme_for_every_layer(server, options):
    config, doubts, _ = made(server, **options)
    assert all(schemes_of(config)) and not doubts


@pytest.mark.parametrize(
    "options",
    [
        {"scheme": "int8", "granularity": "tensor"},
        {"scheme": "fp8_e4m3", "group_size": 64},
        {"scheme": "int8", "exclude": "*k_proj*"},
    ],
)
def test_what_quantd_warns_of_is_indeed_refused(server, options):
    config, doubts, _ = made(server, **options)
    assert doubts
    with pytest.raises((ValueError, NotImplementedError, AttributeError)):
        schemes_of(config)
