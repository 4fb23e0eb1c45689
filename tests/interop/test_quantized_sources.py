"""A model that another tool has quantized converts as the weights that its own reader gives."""

import shutil
import sys

import bitsandbytes
import gguf
import numpy as np
import pytest
import torch
import transformers
from compressed_tensors import ModelCompressor, quantization
from compressed_tensors.entrypoints.convert.converters.autoawq import AutoAWQConverter
from compressed_tensors.quantization import preset_name_to_scheme
from safetensors.torch import load_file, save_file

from support.cli import quantd
from support.compressed import LOAD, calibrate
from support.conversion import script
from support.llama import read_gguf
from support.saved_models import build
from support.tokenizer_files import edit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SIZES = {"hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 1}


def converted(source):
    out = source.with_suffix(".gguf")
    warned = quantd("quantize", source, "-o", out, "--scheme", "f32").stderr
    assert ("errors add up" in warned) == (source.name == "model")
    return read_gguf(out)[1]


def assert_same(ours, theirs, rtol=0):
    assert ours.keys() == theirs.keys()
    for name, (shape, _, data) in theirs.items():
        assert ours[name][0] == shape
        values = (np.frombuffer(each, "f4") for each in (ours[name][2], data))
        np.testing.assert_allclose(*values, rtol=rtol, err_msg=name)


def assert_decodes_to(source, weights, rtol=0):
    plain = shutil.copytree(source, source.with_name("plain"))
    edit(plain / "config.json", lambda config: config.pop("quantization_config"))
    save_file({name: x.contiguous() for name, x in weights.items()}, plain / "model.safetensors")
    assert_same(converted(source), converted(plain), rtol)


def replace_matrices(source, parts_of, settings):
    """Returns the folder's tensors as they were."""
    tensors = load_file(source / "model.safetensors")
    packed = {name: x for name, x in tensors.items() if not name.endswith("proj.weight")}
    for name in tensors.keys() - packed.keys():
        packed |= {name.removesuffix("weight") + leaf: x for leaf, x in parts_of(tensors[name])}
    save_file(packed, source / "model.safetensors")
    edit(source / "config.json", lambda config: config.update(quantization_config=settings))
    return tensors


def words(*shape, mask=-1):
    return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32) & mask


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gptq_is_read_as_by_llama_cpps_converter(folder, monkeypatch, bits):
    def parts_of(w):
        rows, cols = w.shape
        yield "qweight", words(cols * bits // 32, rows)
        # No zero is the largest code, which the two readers take differently and no tool writes.
        yield "qzeros", words(cols // 64, rows * bits // 32, mask=~0x55555555)
        yield "scales", torch.rand(cols // 64, rows).half()
        yield "g_idx", (torch.randperm(cols) // 64).int()

    build(folder, "Llama", "f32", SIZES)
    replace_matrices(folder, parts_of, {"quant_method": "gptq", "bits": bits, "group_size": 64})
    theirs = folder.with_name("theirs.gguf")
    monkeypatch.setattr(script()["TextModel"], "get_vocab_base_pre", lambda *_: "gpt-2")
    monkeypatch.setattr(sys, "argv", ["", str(folder), f"--outfile={theirs}", "--outtype=f32"])
    script()["main"]()
    assert_same(converted(folder), read_gguf(theirs)[1])


def test_awq_is_read_as_by_compressed_tensors(folder):
    def parts_of(w):
        rows, cols = w.shape
        yield "qweight", words(cols, rows // 8)
        yield "qzeros", words(cols // 128, rows // 8)
        yield "scales", torch.rand(cols // 128, rows).half()

    build(folder, "Llama", "f16", SIZES)
    settings = {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "GEMM"}
    weights = replace_matrices(folder, parts_of, settings)
    packed = load_file(folder / "model.safetensors")
    for module in (name.removesuffix("qweight") for name in packed if "qweight" in name):
        both = AutoAWQConverter.unpack_awq(packed[module + "qweight"], packed[module + "qzeros"], 4)
        codes, zeros = (x & 15 for x in AutoAWQConverter.reverse_awq_order(*both, 4))
        zeros, scales = (x.repeat_interleave(128, 0) for x in (zeros, packed[module + "scales"]))
        weights[module + "weight"] = ((codes - zeros) * scales).T
    assert_decodes_to(folder, weights)


def test_block_fp8_is_read_as_by_transformers(folder):
    def parts_of(w):
        yield "weight", (w * 500).to(torch.float8_e4m3fn)
        yield "weight_scale_inv", torch.rand(w.shape[0] // 128, w.shape[1] // 128)

    build(folder, "Llama", "bf16", SIZES)
    settings = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    replace_matrices(folder, parts_of, settings | {"activation_scheme": "dynamic"})
    model = LOAD(folder, quantization_config=transformers.FineGrainedFP8Config(dequantize=True))
    assert_decodes_to(folder, model.state_dict())


@pytest.mark.parametrize("kind, nested", [("nf4", False), ("nf4", True), ("fp4", True)])
def test_four_bits_are_read_as_by_bitsandbytes(folder, kind, nested):
    build(folder, "Llama", "bf16", SIZES | {"intermediate_size": 96})
    weights = load_file(folder / "model.safetensors")
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type=kind, bnb_4bit_use_double_quant=nested
    )
    model = LOAD(folder, quantization_config=config, device_map="cpu")
    (folder / "model.safetensors").rename(folder.parent / "mapped")
    model.save_pretrained(folder)
    for name, w in model.named_parameters():
        if hasattr(w, "quant_state"):
            # Its CPU kernel is wrong where a block runs on into the next row, so it gets one row.
            w.quant_state.shape, before = torch.Size([1, weights[name].numel()]), weights[name]
            flat = bitsandbytes.functional.dequantize_4bit(w.data, w.quant_state)
            weights[name] = flat.view_as(before)
            assert (weights[name] - before).norm() < 0.15 * before.norm()
    assert_decodes_to(folder, weights, rtol=2**-7 * nested)


def test_eight_bits_are_read_as_by_bitsandbytes(folder):
    build(folder, "Llama", "f32", SIZES)
    weights = load_file(folder / "model.safetensors")
    config = transformers.BitsAndBytesConfig(load_in_8bit=True)
    model = LOAD(folder, quantization_config=config, device_map="cpu")
    (folder / "model.safetensors").rename(folder.parent / "mapped")
    model.save_pretrained(folder)
    for name, w in model.named_parameters():
        if w.dtype == torch.int8:
            weights[name] = bitsandbytes.functional.int8_vectorwise_dequant(w.data, w.SCB)
    assert_decodes_to(folder, weights, rtol=1e-6)


def test_gpt2s_layers_are_transposed_back_from_bitsandbytes(tmp_path):
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=64, n_head=2))
    model.save_pretrained(tmp_path / "m")
    eight_bits = transformers.BitsAndBytesConfig(load_in_8bit=True)
    packed = LOAD(tmp_path / "m", quantization_config=eight_bits, device_map="cpu")
    packed.save_pretrained(tmp_path / "packed")
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    for name in "m", "packed":
        tokenizer.save_pretrained(tmp_path / name)
        quantd("quantize", name, "-o", f"{name}.gguf", "--scheme", "f32", cwd=tmp_path)
    wanted, found = (gguf.GGUFReader(tmp_path / f"{name}.gguf").tensors for name in ("m", "packed"))
    for a, b in zip(wanted, found, strict=True):
        np.testing.assert_allclose(b.data, a.data, atol=1e-3, err_msg=a.name)


def test_stacked_fp8_experts_are_read_as_those_that_are_apart(folder):
    def parts_of(w):
        yield "weight", (w * 500).to(torch.float8_e4m3fn)
        yield "weight_scale_inv", torch.rand(w.shape[0] // 128, w.shape[1] // 128)

    experts = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 384}
    build(folder, "Qwen3Moe", "bf16", SIZES | experts | {"norm_topk_prob": True})
    settings = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    replace_matrices(folder, parts_of, settings | {"activation_scheme": "dynamic"})
    model = LOAD(folder, quantization_config=transformers.FineGrainedFP8Config(dequantize=True))
    tensors, at = load_file(folder / "model.safetensors"), "model.layers.0.mlp.experts"
    for stack, names in {"gate_up": ["gate", "up"], "down": ["down"]}.items():
        for leaf in "", "_scale_inv":
            each = [
                [tensors.pop(f"{at}.{i}.{n}_proj.weight{leaf}") for n in names] for i in range(3)
            ]
            tensors[f"{at}.{stack}_proj{leaf}"] = torch.stack([torch.cat(x) for x in each])
        tensors[f"{at}.{stack}_proj_activation_scale"] = torch.ones(3)
    (folder / "model.safetensors").rename(folder.parent / "mapped")
    save_file(tensors, folder / "model.safetensors")
    assert_decodes_to(folder, model.state_dict())
    flags = "--format", "compressed-tensors", "--exclude", "*experts*"
    quantd("quantize", folder, "-o", out := folder.with_name("out"), *flags)
    found = {n: x for n, x in load_file(out / "model.safetensors").items() if at in n}
    torch.testing.assert_close(found, {n: x for n, x in model.state_dict().items() if at in n})


@pytest.mark.parametrize(
    "preset", ["W4A16", "W4A16_ASYM", "W8A16", "W8A8", "FP8", "FP8_BLOCK", "NVFP4", "MXFP4A16"]
)
def test_compressed_tensors_are_read_as_by_their_library(folder, preset):
    build(folder, "Llama", "bf16", SIZES)
    model = LOAD(folder)
    groups = {"group_0": preset_name_to_scheme(preset, ["Linear"])}
    config = quantization.QuantizationConfig(config_groups=groups, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    for layer in model.modules():
        if hasattr(layer, "quantization_scheme"):
            calibrate(layer)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    (folder / "model.safetensors").rename(folder.parent / "mapped")
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    weights = {name: x for name, x in model.state_dict().items() if name.endswith(".weight")}
    assert_decodes_to(folder, weights, rtol=2**-7 * (preset == "NVFP4"))
