"""llama.cpp, on our GGUF of a tiny random model, predicts what transformers does on its folder."""

import ast
import inspect
import json

import gguf
import numpy as np
import pytest
import torch
import transformers
from tokenizers import pre_tokenizers as pre

from bench import converter
from support import llama
from support.cli import quantd
from support.llama import read_gguf
from support.saved_models import build, sharpen
from support.server import ok, warnings_of
from support.tokenizer_files import edit, trained

CONTEXT = 128
# Rounding leaves a few thousandths. Each mistake that a test below makes on purpose leaves tenths.
AGREE, DIFFER = 0.01, 0.05
GRANITE = {"attention_multiplier": 0.4, "embedding_multiplier": 12.0}
GRANITE |= {"residual_multiplier": 0.22, "logits_scaling": 0.5}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0}
YARN |= {"original_max_position_embeddings": 256}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
ORIGINAL = {"original_max_position_embeddings": 64}
CASES = {
    "llama": ("Llama", {"attention_bias": True, "mlp_bias": True}),
    "mistral": ("Mistral", {"head_dim": 32, "sliding_window": None}),
    "qwen2": ("Qwen2", {"tie_word_embeddings": True}),
    "qwen3": ("Qwen3", {"head_dim": 32}),
    "granite": ("Granite", GRANITE | {"tie_word_embeddings": True}),
    "granite with defaults": ("Granite", {}),
    "granite with biases": ("Granite", GRANITE | {"attention_bias": True, "mlp_bias": True}),
    "granite with wide heads": ("Granite", GRANITE | {"head_dim": 32, "rope_parameters": LLAMA3}),
    "yarn": ("Qwen2", {"rope_parameters": YARN}),
    "yarn with its own gain": ("Qwen2", {"rope_parameters": YARN | {"attention_factor": 1.7}}),
    "yarn with the context on top": ("Qwen2", {"rope_parameters": YARN} | ORIGINAL),
    "llama3 with the context on top": ("Llama", {"rope_parameters": LLAMA3} | ORIGINAL),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "text").write_text(inspect.getsource(ast)[:4000])
    trained(tmp_path / "model", pre.ByteLevel(False))
    return tmp_path / "model"


def make(folder, family, settings):
    build(folder, family, "f32", settings | {"max_position_embeddings": 1024, "eos_token_id": 1})
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    sharpen(model)
    model.save_pretrained(folder)
    if "rope_parameters" in settings:  # saving has copied the context from the top into them
        edit(folder / "config.json", lambda config: config.update(settings))
    return model


def send(server, folder, **options):
    files = [path for path in folder.rglob("*") if path.is_file()]
    named = {str(path.relative_to(folder)): path.read_bytes() for path in files}
    return server.send_files(named, format="gguf", scheme="f32", **options)


def convert(server, folder, **options):
    job = ok(send(server, folder, **options)).json()
    folder.with_suffix(".gguf").write_bytes(server.result(job))
    return job


def gap(folder, *flags):
    """The largest difference in a log-probability."""
    text = folder.parent / "text"
    tokens, theirs = llama.predictions(folder.with_suffix(".gguf"), text, CONTEXT, *flags)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    with torch.no_grad():
        wanted = model(torch.tensor([tokens])).logits[0, CONTEXT // 2 : -1].log_softmax(-1).numpy()
    return np.abs(np.maximum(wanted, wanted.max(-1, keepdims=True) - 16) - theirs).max()


@pytest.mark.parametrize("case", CASES)
def test_llama_cpp_agrees_with_transformers(server, folder, case):
    make(folder, *CASES[case])
    assert warnings_of(convert(server, folder)) == []
    assert gap(folder) < AGREE


@pytest.mark.parametrize("setting", GRANITE)
def test_each_of_granites_multipliers_shows_in_the_comparison(server, folder, setting):
    make(folder, "Granite", GRANITE)
    convert(server, folder)
    edit(folder / "config.json", lambda config: config.update({setting: 1.5 * GRANITE[setting]}))
    assert gap(folder) > DIFFER


def test_the_flags_in_the_warning_about_yarns_betas_mend_them(server, folder):
    make(folder, "Qwen2", {"rope_parameters": YARN | {"beta_fast": 4.0, "beta_slow": 0.25}})
    [warning] = convert(server, folder, allow="outputs_differ")["warnings"]
    assert warning["code"] == "outputs_differ" and gap(folder) > DIFFER
    assert gap(folder, *warning["detail"].split("run with ")[1].split()) < AGREE


@pytest.mark.parametrize("window", [CONTEXT // 4, CONTEXT])
def test_llama_cpp_ignores_a_sliding_window_and_is_right_in_the_context_that_is_claimed(
    server, folder, window
):
    make(folder, "Mistral", {"sliding_window": window})
    assert warnings_of(convert(server, folder)) == ["runtime_limit"]
    fields = gguf.GGUFReader(folder.with_suffix(".gguf")).fields
    assert fields["llama.context_length"].contents() == window
    assert gap(folder) < AGREE if window == CONTEXT else gap(folder) > DIFFER


def test_qwen3s_output_bias_gets_heads_of_its_own_unless_it_is_zero(server, folder):
    model = make(folder, "Qwen3", {"head_dim": 32, "attention_bias": True})
    assert warnings_of(convert(server, folder)) == ["assumption"]
    assert gap(folder) < AGREE
    for layer in model.model.layers:
        layer.self_attn.o_proj.bias.data.zero_()
    model.save_pretrained(folder)
    assert warnings_of(convert(server, folder)) == []
    assert gap(folder) < AGREE


def test_a_qwen3_embedding_model_gives_its_last_tokens_vector(server, folder):
    body = make(folder, "Qwen3", {"head_dim": 32, "tie_word_embeddings": True}).model
    body.save_pretrained(folder)
    steps = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    modules = [{"path": p, "type": f"sentence_transformers.models.{t}"} for p, t in steps.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_lasttoken": true}')
    assert warnings_of(convert(server, folder)) == []
    path, text = folder.with_suffix(".gguf"), "The node is visited"
    assert gguf.GGUFReader(path).fields["qwen3.pooling_type"].contents() == gguf.PoolingType.LAST
    printed = converter.run(
        "llama-embedding", "-m", path, "-p", text, "--embd-output-format", "array", "-t", 1
    )
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt").input_ids
    wanted = torch.nn.functional.normalize(body(tokens).last_hidden_state[:, -1]).detach()
    np.testing.assert_allclose(json.loads(printed), wanted, atol=2e-3)


def test_llama_cpp_runs_and_joins_the_parts_of_a_split_file(server, folder):
    make(folder, "Llama", {})
    convert(server, folder)
    whole, text = folder.with_suffix(".gguf"), folder.parent / "text"
    quantd("quantize", whole, "-o", folder / "m.gguf", "--scheme", "f32", "--split-size", "250kB")
    first, *others = sorted(folder.glob("m-*.gguf"))
    wanted, found = (llama.predictions(path, text, CONTEXT)[1] for path in (whole, first))
    assert len(others) > 2 and np.array_equal(found, wanted)
    converter.run("llama-gguf-split", "--merge", first, folder / "joined.gguf")
    assert read_gguf(folder / "joined.gguf")[1] == read_gguf(whole)[1]
