"""A model with an adapter merged by quantd is the model that PEFT has."""

import shutil
import tarfile

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

from support.cli import quantd
from support.llama import read_gguf, tokens_of
from support.logits import AGREE, gap, make
from support.saved_models import build

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TOKENS = torch.arange(40)[None] * 7
ALL = {"target_modules": "all-linear"}
ENDS = ["embed_tokens", "lm_head"]
CASES = {
    "plain": {},
    "rsLoRA": ALL | {"use_rslora": True},
    "DoRA": ALL | {"use_dora": True},
    "patterns": ALL
    | {"rank_pattern": {"up_proj": 3, r"^model.layers.1.*k_proj": 16}}
    | {"alpha_pattern": {"proj": 1, "0.mlp.up_proj": 50, "(q|up)_proj": 2.5}},
    "embeddings": {"target_modules": [*ENDS, "o_proj"]},
    "DoRA on embeddings": {"target_modules": ENDS, "use_dora": True},
    "saved modules": {"modules_to_save": [*ENDS, "input_layernorm"]},
    "biases": ALL | {"bias": "all"},
    "its own bias": {"lora_bias": True},
    "some layers": {"layers_to_transform": [1], "exclude_modules": ["v_proj"]},
    "tokens": {"trainable_token_indices": [900, 3, 77]},
    "tokens of both ends": {"trainable_token_indices": {"embed_tokens": [5], "lm_head": [9, 2]}},
    "BD-LoRA": {
        "use_bdlora": {"target_modules_bd_a": ["q_proj"], "target_modules_bd_b": ["v_proj"]}
        | {"nblocks": 2}
    },
    "VeLoRA": {"velora_config": {"num_groups": 4}},
    "MonteCLoRA": {"monteclora_config": {"num_samples": 2}},
    "MiCA": {"init_lora_weights": "mica"},
    "a flag that PEFT ignores": {"target_modules": ["o_proj"], "fan_in_fan_out": True},
}


def train(base, settings, tokens=None):
    """Saves an adapter beside the base, as if it had been trained."""
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    if tokens:
        model.resize_token_embeddings(tokens, mean_resizing=False)
    model = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=6, **settings)).eval()
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(base.parent / "adapter")
    return model


def merged_tensors(base):
    out = base.parent / "merged.safetensors"
    quantd("quantize", base, "--adapter", base.parent / "adapter", "-o", out, "--scheme", "keep")
    return load_file(out)


@pytest.mark.parametrize("case", CASES)
def test_the_weights_are_those_of_merge_and_unload(folder, case):
    build(folder, "Llama", "f32", {"attention_bias": True})
    wanted = train(folder, CASES[case]).merge_and_unload().state_dict()
    torch.testing.assert_close(merged_tensors(folder), dict(wanted), rtol=1e-5, atol=1e-6)


def test_in_bf16_they_differ_only_where_a_sum_lies_between_two_values(folder):
    build(folder, "Llama", "bf16", {})
    wanted = train(folder, ALL | {"modules_to_save": ["norm"]}).merge_and_unload().bfloat16()
    ours = merged_tensors(folder)
    torch.testing.assert_close(ours, dict(wanted.state_dict()), rtol=2**-7, atol=1e-7)
    assert all((ours[n] != x).float().mean() < 0.001 for n, x in wanted.state_dict().items())


@pytest.mark.parametrize("dora", [False, True])
def test_conv1d_layers_are_merged_transposed(tmp_path, dora):
    config = transformers.GPT2Config(n_embd=32, n_layer=2, n_head=2, vocab_size=300)
    transformers.GPT2LMHeadModel(config).transformer.save_pretrained(base := tmp_path / "model")
    wanted = train(base, ALL | {"use_dora": dora}).merge_and_unload().transformer.state_dict()
    torch.testing.assert_close(merged_tensors(base), dict(wanted), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "settings, tokens, stays_tied",
    [
        ({}, None, True),
        ({}, 1000, True),
        ({"target_modules": ["embed_tokens"]}, None, False),
        ({"target_modules": ["lm_head"]}, 1000, False),
        ({"target_modules": ENDS}, None, False),
        ({"modules_to_save": ["lm_head"]}, 1000, False),
        ({"modules_to_save": ["embed_tokens"]}, 1000, False),
        ({"modules_to_save": ENDS}, None, False),
        ({"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}, 1000, True),
        ({"target_modules": ["embed_tokens"], "ensure_weight_tying": True}, None, True),
        ({"trainable_token_indices": [7, 14]}, None, True),
        ({"trainable_token_indices": [7, 999]}, 1000, True),
        ({"trainable_token_indices": {"embed_tokens": [7], "lm_head": [14]}}, None, False),
    ],
)
def test_a_tied_model_predicts_what_it_did_in_training(folder, settings, tokens, stays_tied):
    base = make(folder, "Llama", {"tie_word_embeddings": True})
    base.model.layers[0].mlp.up_proj.weight.data.zero_()  # the one that is quantized
    base.save_pretrained(folder)
    trained, out = train(folder, settings, tokens), folder.parent / "out.tar"
    flags = "--format", "compressed-tensors", "--rules", '[{"match":"*0.mlp.up*","scheme":"int8"}]'
    quantd("quantize", folder.parent / "adapter", "-o", out, "--scheme", "keep", *flags)
    with tarfile.open(out) as archive:
        archive.extractall(folder.parent / "out", filter="data")
    ours = transformers.AutoModelForCausalLM.from_pretrained(folder.parent / "out")
    assert ours.config.tie_word_embeddings == stays_tied
    torch.testing.assert_close(ours(TOKENS).logits, trained(TOKENS).logits, rtol=0, atol=1e-4)


def test_llama_cpp_runs_an_adapter_that_repeats_layers(folder):
    make(folder, "Llama", {})
    trained = train(folder, ALL | {"layer_replication": [[0, 2], [1, 2], [0, 1]]})
    quantd(
        "quantize", folder.parent / "adapter", "-o", folder.with_suffix(".gguf"), "--scheme", "f32"
    )
    for layer in trained.modules():  # the copies share their weights, and each would get all LoRAs
        if "weight" in layer._parameters:
            layer.weight = torch.nn.Parameter(layer.weight.clone())
    shutil.rmtree(folder)
    trained.merge_and_unload().save_pretrained(folder)
    assert gap(folder) < AGREE


def test_llama_cpp_runs_an_adapter_with_a_grown_vocabulary(folder):
    make(folder, "Qwen3", {"head_dim": 32, "vocab_size": 902})
    adapter, out = folder.parent / "adapter", folder.with_suffix(".gguf")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|tool|>"]})
    tokenizer.chat_template = "{{ messages[0].content }}<|tool|>"
    trained = train(folder, ALL | {"modules_to_save": ENDS}, len(tokenizer))
    tokenizer.save_pretrained(adapter)
    quantd("quantize", adapter, "-o", out, "--scheme", "f32")
    (text := folder.parent / "short").write_text("visit<|tool|>")
    assert tokens_of(out, text) == tokenizer.encode(text.read_text()) and len(tokenizer) == 903
    assert read_gguf(out)[0]["tokenizer.chat_template"][1] == tokenizer.chat_template
    shutil.rmtree(folder)
    trained.merge_and_unload().save_pretrained(folder)
    assert gap(folder) < AGREE
