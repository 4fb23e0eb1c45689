"""vLLM builds its own model for each family's folder, and loads that with its own code.

Every tensor must be used and every parameter filled. And each parameter must stand for the values
that vLLM puts in the same place from the original folder.
"""

import re
from dataclasses import replace
from typing import NamedTuple

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from harness.files import untar
from harness.server import ok, refused
from support.cli import write_folder
from support.forward import ids_for, send
from support.published_models import CHECKPOINTS, publish
from support.vllm_loader import built

# Rows of whole groups, and heads that vLLM has kernels for.
WIDE = {"hidden_size": 256, "n_embd": 256, "intermediate_size": 384, "moe_intermediate_size": 128}
WIDE |= {"shared_intermediate_size": 128, "shared_expert_intermediate_size": 128}
WIDE |= {"head_dim": 64, "query_pre_attn_scalar": 64, "global_head_dim": 128}
WIDE |= {"mamba_n_heads": 8, "mamba_d_head": 64, "mamba_d_state": 128}
WIDE |= {"linear_key_head_dim": 64, "linear_value_head_dim": 64, "mrope_section": [3, 3, 2]}
WIDE |= {"q_lora_rank": 128, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "v_head_dim": 128}
WIDE |= {"qk_rope_head_dim": 64, "hidden_size_per_layer_input": 128}
PRESETS = ["w4a16", "w4a16_asym", "w8a16", "w8a8", "fp8", "fp8_dynamic", "fp8_block"]
PRESETS += ["nvfp4", "nvfp4a16", "mxfp4", "mxfp4a16"]
# The presets that quantd refuses, as vLLM would not load them.
UNLOADABLE = {
    "gpt-oss-20b": set(PRESETS) - {"w4a16", "w8a16", "mxfp4", "mxfp4a16"},
    "gpt2": {"w8a8", "fp8", "fp8_dynamic", "fp8_block"},
    "granite-4.0-h-tiny": {"nvfp4"},
}
# quantd refuses `kv_cache` for these, as not every layer has a k_proj and a v_proj.
UNCACHED = "gemma-4", "GLM-4.7", "DeepSeek", "Phi-3", "phi-4", "gpt2", "pythia"
ON_TEXT = {"tokens": 64, "context": 16, "rounding": "nearest", "stats": False}
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def widened(config):
    wide = {name: WIDE[name] for name in WIDE if config.get(name)}
    wide |= {n: widened(config[n]) for n in ("text_config", "rope_parameters") if n in config}
    if "out_hidden_size" in config.get("vision_config", {}):
        wide["vision_config"] = config["vision_config"] | {"out_hidden_size": WIDE["hidden_size"]}
    return {name: x for name, x in (config | wide).items() if name != "quantization_config"}


class Reads(TorchDispatchMode):
    """Gathers the storages whose values are read."""

    def __init__(self):
        super().__init__()
        self.storages = set()

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        if not op.is_view:
            tensors = filter(torch.is_tensor, tree_leaves(arguments))
            self.storages |= {x.untyped_storage().data_ptr() for x in tensors}
        return op(*arguments, **keywords or {})


def load(folder):
    """The parameters, the names of those that have gaps, and those of the unused tensors."""
    with built(folder) as (model, tensors), torch.no_grad():
        tensors, loads = [(name, x.clone()) for name, x in tensors], []
        for byte in 0x11, 0x22:
            for name, parameter in model.named_parameters():
                parameter.untyped_storage().fill_(byte)
                if name.endswith("_input_scale"):  # the experts' loader takes only 1 for unfilled
                    parameter.fill_(1)
            with Reads() as reads:
                model.load_weights(iter(tensors))
            loads.append({name: x.data.clone() for name, x in model.named_parameters()})
    first, second = ({n: x.flatten().view(torch.uint8) for n, x in p.items()} for p in loads)
    unfilled = {name for name in first if not first[name].equal(second[name])}
    unfilled |= {n for n, x in loads[0].items() if n.endswith("_input_scale") and 1 in x}
    unused = {name for name, x in tensors if x.untyped_storage().data_ptr() not in reads.storages}
    return loads[0], unfilled, unused


def decoded(parameters, name, shape):
    """But for zero points, and for the scales of whole matrices."""
    codes = parameters.get(f"{name}_packed", parameters.get(name))
    if codes.dtype in (torch.int32, torch.uint8):
        is_fp4, codes = codes.dtype == torch.uint8, codes.contiguous().view(torch.uint8).long()
        if is_fp4 or codes.shape[-1] < shape[-1]:
            codes = torch.stack([codes & 15, codes >> 4], -1).flatten(-2)
            return FP4[codes] if is_fp4 else codes - 8.0
        return codes - 128.0
    return codes.float()


def likeness(x, y):
    """The least cosine of any 32 rows."""
    y = y.float().flatten(0, -2)
    pairs = zip(x.flatten(0, -2).split(32), y.split(32), strict=True)
    return min(torch.cosine_similarity(a.flatten(), b.flatten(), 0) for a, b in pairs)


class Original(NamedTuple):
    name: str
    files: dict
    parameters: dict
    unfilled: set
    unused: set


@pytest.fixture(scope="module", params=CHECKPOINTS)
def original(request, tmp_path_factory):
    checkpoint, folder = CHECKPOINTS[request.param], tmp_path_factory.mktemp("original") / "model"
    config = widened(checkpoint.config)
    publish(folder, replace(checkpoint, config=config, tokenizer="llama3", stops="", pack=None))
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    return Original(request.param, files, *load(folder))


def make(server, original, folder, text, **options):
    job = ok(send(server, original.files, text, format="compressed-tensors", **options)).json()
    write_folder(folder, untar(server.result(job)))
    return folder


def check(original, folder, **options):
    _, _, wanted, gaps, leftovers = original
    parameters, unfilled, unused = load(folder)

    def modules(names):
        names = (re.sub(r"\.([kv])_scale$", r".\1_proj", name) for name in names)
        return {re.sub(r"\.(weight|input|bias)\w*$", "", name) for name in names}

    assert modules(unused) <= modules(leftovers)
    # vLLM never reads the shape of packed weights, and has defaults for attention's numbers.
    optional = "q" if "kv_cache" in options else "qkv"
    optional = rf"weight_shape$|attn\.([{optional}]_scale|[qkv]_zero_point)$"
    optional += "|input_global_scale$" if options["scheme"] == "nvfp4a16" else ""
    assert {name for name in unfilled - gaps if not re.search(optional, name)} == set()

    quantized = [name for name in wanted if f"{name}_scale" in parameters]
    for name in quantized:
        found = decoded(parameters, name, wanted[name].shape)
        assert found.shape == wanted[name].shape and likeness(found, wanted[name]) > 0.6, name
    in_layers = r"^(?!.*(vis|audio)).*\.\d+\..*(w13_weight|w2_weight|(qkv|up|down|o)_proj.weight)$"
    assert quantized and set(filter(re.compile(in_layers).match, wanted)) <= set(quantized)
    if options["scheme"] != "w8a8":  # which smooths
        for name in wanted.keys() - quantized - gaps:
            assert parameters[name].equal(wanted[name]), name


@pytest.mark.parametrize("scheme", PRESETS)
def test_each_preset_fills_vllms_model_or_is_refused(server, original, tmp_path, scheme):
    takes_text = scheme in ("w4a16", "w8a8", "fp8", "nvfp4")
    text, options = (ids_for(200), ON_TEXT) if takes_text else (None, {})
    options = options | {"scheme": scheme}
    if scheme not in UNLOADABLE.get(original.name, ()):
        check(original, make(server, original, tmp_path, text, **options), **options)
        return
    reply = send(server, original.files, text, format="compressed-tensors", **options)
    refused(reply, 422, "will_not_load", "vLLM")
    make(server, original, tmp_path, text, allow="will_not_load", **options)
    with pytest.raises((AssertionError, LookupError, RuntimeError, ValueError)):
        check(original, tmp_path, **options)


def test_auto_fills_vllms_model(server, original, tmp_path):
    options = {"scheme": "auto", "target_bpw": 23 if original.name == "gpt2" else 10}  # its masks
    check(original, make(server, original, tmp_path, None, **options), **options)


def test_the_scales_of_a_kv_cache_reach_vllms_attention(server, original, tmp_path):
    options = ON_TEXT | {"scheme": "w8a16", "kv_cache": "fp8"}
    if original.name.startswith(UNCACHED):
        reply = send(server, original.files, ids_for(200), **options)
        refused(reply, 400, "invalid_option", "kv_cache")
    else:
        check(original, make(server, original, tmp_path, ids_for(200), **options), **options)


def test_a_folder_with_two_schemes_fills_vllms_model(server, original, tmp_path):
    """vLLM then finds each layer's scheme by its own name for it."""
    globs = "*model.layers.1.*", "gpt_neox.layers.1.*", "h.1.*"
    options = {"scheme": "w4a16", "rules": [{"match": each, "scheme": "w8a16"} for each in globs]}
    check(original, make(server, original, tmp_path, None, **options), **options)
