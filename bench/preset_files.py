"""Each preset's folder beside the one that llm-compressor saves, for a small random Llama."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from transformers import LlamaConfig, LlamaForCausalLM

from bench.samples import SMALL_MODEL, copy_model, write_samples
from bench.text_int4 import by_compressor, by_quantd
from bench.timing import print_table

PRESETS = "w4a16 w4a16_asym w8a16 w8a8 fp8 fp8_dynamic fp8_block nvfp4 nvfp4a16 mxfp4"
# The other keys say how the scales were found, or spell out a default.
KEYS = "num_bits", "type", "symmetric", "strategy", "group_size", "block_structure", "dynamic"


def entries(folder: Path) -> dict[str, Any]:
    with safe_open(folder / "model.safetensors", "pt") as file:
        parts = {name: file.get_slice(name) for name in file.offset_keys()}
        return {name: (part.get_dtype(), part.get_shape()) for name, part in parts.items()}


def settings(folder: Path) -> dict[str, Any]:
    config = json.loads((folder / "config.json").read_text())["quantization_config"]
    [group] = config["config_groups"].values()
    found = {
        key: config[key] for key in ("quant_method", "format", "quantization_status", "ignore")
    }
    for side in "weights", "input_activations":
        found |= {f"{side}.{key}": (group.get(side) or {}).get(key) or None for key in KEYS}
    return found | {"targets": group["targets"]}


def differences(ours: dict[str, Any], theirs: dict[str, Any]) -> str:
    names = sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))
    first = [f"{name}: {ours.get(name)}, not {theirs.get(name)}" for name in names[:2]]
    return "; ".join([f"{len(names)} of {len(ours | theirs)}", *first])


def rows() -> Iterator[list[str]]:
    with TemporaryDirectory() as root:
        model = copy_model(SMALL_MODEL, Path(root, "model"))
        sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 2}
        config = LlamaConfig(vocab_size=49152, num_hidden_layers=1, **sizes)
        LlamaForCausalLM(config).to(torch.bfloat16).save_pretrained(model)
        samples = write_samples(model, Path(root))
        np.save(samples.ours, samples.used[:5])
        samples = samples._replace(used=samples.used[:4])
        for preset in PRESETS.split():
            ours, theirs = Path(root, preset), Path(root, f"{preset}-theirs")
            by_quantd(model, samples, ours, scheme=preset)
            by_compressor(preset, model, samples, theirs)
            yield [preset, *(differences(of(ours), of(theirs)) for of in (entries, settings))]


def run() -> None:
    heads = ["Preset", "Tensors of another name, dtype or shape", "Settings that differ"]
    print_table("The presets' files against llm-compressor's", heads, rows())
