"""What readers take while rows are read, after the planning, is in a job's estimate."""

import json

import numpy as np
import pytest

from harness.files import pack, unpack
from harness.server import SANITIZED
from support import memory, seeded
from support.cli import write_folder

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitizer has memory of its own")
GGUF = {"format": "gguf", "scheme": "q8_0"}


def fortran_order(at):
    np.savez_compressed(at / "m.npz", w=np.ones((6000, 2000), "f4", order="F"))
    return "quantize", at / "m.npz", {}


def fortran_order_in_bands(at):
    np.savez_compressed(at / "m.npz", w=np.ones((20_000, 2000), "f4", order="F"))
    return "quantize", at / "m.npz", {}


def deflated(at):
    np.savez_compressed(at / "m.npz", w=np.ones((20_000, 2000), "f4"))
    return "quantize", at / "m.npz", {}


def eight_bits(at):
    folder = memory.model(at / "m", width=2048, layers=1)
    tensors = unpack((folder / "model.safetensors").read_bytes())
    for name in [name for name in tensors if name.endswith("proj.weight")]:
        tensors[name] = np.ones(tensors[name].shape, "i1")
        tensors[name.removesuffix("weight") + "SCB"] = np.ones(len(tensors[name]), "f4")
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"load_in_8bit": True}
    files = {"model.safetensors": pack(tensors), "config.json": json.dumps(config).encode()}
    write_folder(folder, files)
    return "quantize", folder, GGUF


def lora_of_experts(at):
    config = {"peft_type": "LORA", "r": 256, "target_parameters": ["gate_up_proj"]}
    write_folder(at / "lora", {"adapter_config.json": json.dumps(config).encode()})
    layer = {"lora_A.weight": (64 * 256, 64), "lora_B.weight": (256, 64 * 256)}
    layer = {f"mlp.experts.{name}": shape for name, shape in layer.items()}
    shapes = seeded.stacked("base_model.model.model.layers", layer, 4)
    memory.write_tensors(at / "lora/adapter_model.safetensors", shapes)
    source = memory.model(at / "m", width=64, layers=4, experts=64)
    return "quantize", source, GGUF | {"adapter": at / "lora"}


@pytest.mark.parametrize(
    "kind", [deflated, fortran_order, fortran_order_in_bands, eight_bits, lora_of_experts]
)
def test_a_job_takes_no_more_than_its_dry_run_says(tmp_path, kind):
    memory.check_command(tmp_path, kind(tmp_path))
