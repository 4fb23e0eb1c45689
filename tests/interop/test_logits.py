"""llama.cpp, on our GGUF of a tiny random model, predicts what transformers does on its folder."""

import json

import gguf
import numpy as np
import pytest
import torch
import transformers

from bench import converter
from harness.server import warnings_of
from support import llama
from support.cli import quantd
from support.llama import read_gguf
from support.logits import AGREE, CASES, CONTEXT, DIFFER, GRANITE, YARN, convert, gap, make
from support.tokenizer_files import edit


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
