"""A LoRA names tensors as transformers holds them, and the base's files hold them otherwise."""

import json

import numpy as np
import peft
import pytest
import torch
import transformers as tf
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from support import seeded
from support.cli import quantd

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SIZES = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32}
SIZES |= {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "head_dim": 16}
TOWER |= {"num_attention_heads": 2, "image_size": 16, "patch_size": 8}
LOCAL = SIZES | {"num_local_experts": 3, "num_experts_per_tok": 2}
QWEN = SIZES | {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
DELTA = {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2}
DELTA |= {"linear_num_value_heads": 2, "linear_key_head_dim": 16, "linear_value_head_dim": 16}
QWEN_TOWER = {"depth": 1, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2}
QWEN_TOWER |= {"out_hidden_size": 64, "patch_size": 4, "num_position_embeddings": 16}
GEMMA4 = QWEN | {"enable_moe_block": True, "top_k_experts": 2, "global_head_dim": 32}
GEMMA4 |= {"hidden_size_per_layer_input": 16, "vocab_size_per_layer_input": 256}
LATENT = {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
LATENT |= {"kv_lora_rank": 32, "q_lora_rank": 32, "qk_rope_head_dim": 8, "head_dim": 8}

ALL = {"target_modules": "all-linear"}
USUAL = {"target_modules": ["q_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]}
STACKS = {"target_modules": ["q_proj"], "target_parameters": ["gate_up_proj", "experts.down_proj"]}
CONFIGS = {
    "Gemma3ForConditionalGeneration": {"text_config": SIZES, "vision_config": TOWER}
    | {"mm_tokens_per_image": 4},
    "Mistral3ForConditionalGeneration": {"text_config": SIZES, "vision_config": TOWER}
    | {"tie_word_embeddings": False},
    "Gemma4ForConditionalGeneration": {"text_config": GEMMA4},
    "Qwen3_5ForConditionalGeneration": {"text_config": SIZES | DELTA, "vision_config": QWEN_TOWER},
    "Qwen3_5MoeForConditionalGeneration": {"text_config": QWEN | DELTA}
    | {"vision_config": QWEN_TOWER},
    "Qwen3MoeForCausalLM": QWEN,
    "MixtralForCausalLM": LOCAL,
    "GraniteMoeForCausalLM": LOCAL,
    "GptOssForCausalLM": LOCAL | {"intermediate_size": 64},
    "DeepseekV3ForCausalLM": QWEN | LATENT,
    "GPTNeoXForCausalLM": SIZES,
}
CASES = {
    "Gemma3ForConditionalGeneration": ALL | {"modules_to_save": ["post_layernorm"]},
    "Gemma3ForConditionalGeneration convolution": {"target_modules": ["patch_embedding"]},
    "Mistral3ForConditionalGeneration": USUAL | {"modules_to_save": ["lm_head", "embed_tokens"]},
    "Gemma4ForConditionalGeneration": STACKS | {"target_modules": ["q_proj", "router.proj"]},
    "Qwen3_5ForConditionalGeneration": ALL,
    "Qwen3_5MoeForConditionalGeneration": STACKS,
    "Qwen3MoeForCausalLM": ALL | {"use_rslora": True},
    "Qwen3MoeForCausalLM one layer": {"target_parameters": ["1.mlp.experts.gate_up_proj"]}
    | {"target_modules": []},
    "Qwen3MoeForCausalLM copies": {"target_modules": ["q_proj"], "modules_to_save": ["experts"]},
    "MixtralForCausalLM": {"target_modules": ["q_proj", "w1", "w2", "w3", "gate"]},
    "GraniteMoeForCausalLM": STACKS
    | {"target_parameters": ["gate_up_proj", "down_proj", "router.weight"]},
    "GptOssForCausalLM": STACKS
    | {"target_parameters": ["gate_up_proj", "gate_up_proj_bias", "down_proj", "router.weight"]},
    "GptOssForCausalLM square": STACKS | {"target_parameters": ["down_proj"]},
    "DeepseekV3ForCausalLM": USUAL,
    "GPTNeoXForCausalLM": {"target_modules": ["query_key_value", "lm_head"]},
}


def make(folder, name):
    cls = getattr(tf, name)
    torch.manual_seed(0)
    model = cls(cls.config_class(**json.loads(json.dumps(CONFIGS[name]))))
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder / "base")
    return cls


def train(folder, cls, settings):
    """Saves an adapter, and gives the model that PEFT merges from it."""
    config = peft.LoraConfig(r=4, lora_alpha=6, **settings)
    model = peft.get_peft_model(cls.from_pretrained(folder / "base"), config)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder / "adapter")
    return model.merge_and_unload()


def check(folder, cls, wanted, base="base"):
    """The result has the base's names, and transformers loads PEFT's weights from it."""
    (out := folder / "out").mkdir(exist_ok=True)
    flags = "--adapter", folder / "adapter", "--scheme", "keep", "--strict"
    quantd("quantize", folder / base, "-o", out / "model.safetensors", *flags)
    (out / "config.json").write_bytes((folder / base / "config.json").read_bytes())
    stored = load_file(folder / base / "model.safetensors")
    assert load_file(out / "model.safetensors").keys() == stored.keys()
    found = cls.from_pretrained(out).state_dict()
    torch.testing.assert_close(found, wanted.state_dict(), rtol=1e-5, atol=1e-6)


def change(folder, tensors=lambda t: t, **settings):
    path = folder / "adapter/adapter_model.safetensors"
    save_file({n: x.contiguous().clone() for n, x in tensors(load_file(path)).items()}, path)
    path = folder / "adapter/adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


@pytest.mark.parametrize("case", CASES)
def test_the_merge_is_pefts(tmp_path, case):
    cls = make(tmp_path, case.split()[0])
    check(tmp_path, cls, train(tmp_path, cls, CASES[case]))


def test_the_language_model_may_have_been_trained_alone(tmp_path):
    make(tmp_path, "Qwen3_5ForConditionalGeneration")
    check(tmp_path, tf.Qwen3_5ForCausalLM, train(tmp_path, tf.Qwen3_5ForCausalLM, ALL))


def test_experts_may_be_stacked_on_disk_and_apart_in_the_adapter(tmp_path):
    cls = make(tmp_path, "Qwen3MoeForCausalLM")
    cls.from_pretrained(tmp_path / "base").save_pretrained(
        tmp_path / "stacked", save_original_format=False
    )
    check(tmp_path, cls, train(tmp_path, cls, USUAL), "stacked")

    # As PEFT saved it under transformers 4.
    tensors = {}
    for name, x in load_file(tmp_path / "base/model.safetensors").items():
        if ".experts." in name:
            module = "base_model.model." + name.removesuffix(".weight")
            tensors[f"{module}.lora_A.weight"] = 0.1 * torch.randn(4, x.shape[1])
            tensors[f"{module}.lora_B.weight"] = 0.1 * torch.randn(x.shape[0], 4)
    older = {"target_parameters": None, "rank_pattern": {}, "alpha_pattern": {}}
    change(tmp_path, lambda _: tensors, target_modules=USUAL["target_modules"][2:], **older)
    loaded = peft.PeftModel.from_pretrained(
        cls.from_pretrained(tmp_path / "base"), tmp_path / "adapter"
    ).merge_and_unload()
    for base in "base", "stacked":
        check(tmp_path, cls, loaded, base)


@pytest.mark.parametrize(
    "name, parameter, version",
    [
        ("Qwen3MoeForCausalLM", "experts.down_proj", "0.18.1"),
        ("Qwen3MoeForCausalLM", "experts.gate_up_proj", "0.18.1"),
        ("GptOssForCausalLM", "experts.down_proj", "0.19.0"),
    ],
)
def test_earlier_versions_of_peft_had_the_factors_the_other_way_round(
    tmp_path, name, parameter, version
):
    cls = make(tmp_path, name)
    wanted = train(tmp_path, cls, {"target_modules": [], "target_parameters": [parameter]})

    def swap(tensors):
        for a in [name for name in tensors if "lora_A" in name]:
            b = a.replace("lora_A", "lora_B")
            down, up = tensors[a].view(3, 4, -1), tensors[b].view(-1, 4, 3)
            tensors[a], tensors[b] = (
                up.permute(2, 1, 0).flatten(0, 1),
                down.permute(2, 1, 0).flatten(1),
            )
        return tensors

    change(tmp_path, swap, peft_version=version)
    check(tmp_path, cls, wanted)


def test_gpt_osss_mxfp4_experts_are_decoded_where_they_have_a_lora(tmp_path):
    cls = make(tmp_path, "GptOssForCausalLM")
    plain, packed = (load_file(tmp_path / "base/model.safetensors") for _ in range(2))
    for name in [name for name in plain if name.endswith("_proj")]:
        count, cols, rows = packed.pop(name).shape
        blocks = torch.randint(256, (count, rows, cols // 32, 16), dtype=torch.uint8)
        scales = torch.randint(120, 124, blocks.shape[:-1], dtype=torch.uint8)
        packed |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        plain[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).contiguous()
    save_file(plain, tmp_path / "base/model.safetensors")
    stacks = ["1.mlp.experts.gate_up_proj", "1.mlp.experts.down_proj"]
    train(tmp_path, cls, STACKS | {"target_parameters": stacks}).save_pretrained(tmp_path / "peft")
    config = json.loads((tmp_path / "base/config.json").read_text())
    (mxfp4 := tmp_path / "mxfp4").mkdir()
    save_file(packed, mxfp4 / "model.safetensors")
    config["quantization_config"] = {"quant_method": "mxfp4"}
    (mxfp4 / "config.json").write_text(json.dumps(config))
    for folder in mxfp4, tmp_path / "base", tmp_path / "peft":
        for name, data in seeded.folder("Llama", width=64).items():
            if name.startswith("tokenizer"):
                (folder / name).write_bytes(data)
    np.save(ids := tmp_path / "ids.npy", np.arange(64) * 3)

    def divergence(*source):
        flags = "--quantized", tmp_path / "peft", "--text", ids, "--context", "64", "--json"
        return json.loads(quantd("evaluate", *source, *flags).stdout)["quality"]["kl_divergence"]

    for base in mxfp4, tmp_path / "base":
        assert divergence(base, "--adapter", tmp_path / "adapter") < 1e-6 * divergence(base)
