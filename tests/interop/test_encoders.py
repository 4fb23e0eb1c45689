"""BERT and its kin as GGUF: llama.cpp gives transformers' tokens, vectors and scores."""

import json
import shutil
import subprocess
import time

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download, snapshot_download
from safetensors.torch import load_file, save_file

from bench import converter
from harness.server import warnings_of
from support.cli import quantd
from support.conversion import run_converter
from support.llama import read_gguf, tokens_of
from support.logits import convert

TEXT = "The node's 12345 naïve camelCase values,  return self.visit(2048) 世界 Привет ﬁn!"
# Each has the real tokenizer of that model.
FAMILIES = {
    "Bert": "sentence-transformers/all-MiniLM-L6-v2",
    "Roberta": "FacebookAI/roberta-base",
    "XLMRoberta": "FacebookAI/xlm-roberta-base",
}


def tiny(path, family, head="Model", tokenizer=None, **settings):
    """With the tokenizer's files as they are on the Hub."""
    repository = tokenizer or FAMILIES[family]
    path.mkdir()
    for name in "tokenizer.json", "tokenizer_config.json":
        shutil.copy(hf_hub_download(repository, name), path)
    with open(hf_hub_download(repository, "config.json")) as file:
        real = json.load(file)
    sizes = {name: real[name] for name in ("vocab_size", "type_vocab_size", "pad_token_id")}
    sizes |= {"max_position_embeddings": real["max_position_embeddings"]}
    sizes |= {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = getattr(transformers, f"{family}Config")(num_hidden_layers=2, **sizes, **settings)
    torch.manual_seed(0)
    model = getattr(transformers, family + head)(config).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        parameter.normal_("Norm.weight" in name, 0.2)
    model.save_pretrained(path)
    return model


def printed(path, *flags):
    usual = "--embd-output-format", "array", "--embd-normalize", -1, "-t", 1
    return converter.run("llama-embedding", "-m", path, "-p", TEXT, *usual, *flags)


def embedding(path, *flags):
    return np.array(json.loads(printed(path, *flags)))


def ids_of(path):
    ids = transformers.AutoTokenizer.from_pretrained(path).encode(TEXT)
    (text := path.with_suffix(".txt")).write_text(TEXT)
    assert tokens_of(path.with_suffix(".gguf"), text) == ids
    return torch.tensor([ids])


def test_a_slow_reader_gets_all_that_llama_cpp_prints(server, tmp_path):
    """It does only with flush_log.c, which `make test-interop` preloads."""
    tiny(folder := tmp_path / "model", "Bert")
    convert(server, folder)
    command = ["llama-embedding", "-m", folder.with_suffix(".gguf"), "-p", "a " * 400, "-t", "1"]
    command += ["--embd-output-format", "array", "--pooling", "none"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        time.sleep(1)
        assert np.shape(json.load(process.stdout)) == (402, 32)


@pytest.mark.parametrize("family", FAMILIES)
def test_tokens_vectors_and_tensors_agree(server, tmp_path, monkeypatch, family):
    model = tiny(folder := tmp_path / "model", family)
    assert warnings_of(convert(server, folder)) == []
    wanted = model(ids_of(folder)).last_hidden_state.mean(1)
    np.testing.assert_allclose(
        embedding(folder.with_suffix(".gguf"), "--pooling", "mean"), wanted, atol=5e-3
    )
    if family == "XLMRoberta":  # the converter cannot read it from what transformers saves
        shutil.copy(hf_hub_download(FAMILIES[family], "sentencepiece.bpe.model"), folder)
    pairs, tensors = read_gguf(folder.with_suffix(".gguf"))
    their_pairs, their_tensors = run_converter(monkeypatch, folder, tmp_path / "theirs")
    assert tensors == their_tensors
    wanted_keys = {key for key in their_pairs if key.startswith("bert.")}
    assert [key for key in wanted_keys if pairs.get(key) != their_pairs[key]] == []


@pytest.mark.parametrize("family", ["Bert", "Roberta"])
def test_a_classifier_gives_its_score_of_one_text(server, tmp_path, family):
    model = tiny(folder := tmp_path / "model", family, "ForSequenceClassification", num_labels=1)
    job = convert(server, folder, allow="outputs_differ")
    assert warnings_of(job) == ["outputs_differ"] * (family == "Bert")
    found = float(
        printed(folder.with_suffix(".gguf")).strip("[]\n").split(",")[0]
    )  # the rest is noise
    assert found == pytest.approx(model(ids_of(folder)).logits.item(), abs=5e-3)


def test_a_real_reranker_with_token_types_is_refused_with_the_formats_that_work(tmp_path):
    name, files = "cross-encoder/ms-marco-MiniLM-L6-v2", ["*.json", "model.safetensors"]
    folder = snapshot_download(name, allow_patterns=files, local_dir=tmp_path / "model")
    done = quantd("quantize", folder, "-o", tmp_path / "m.gguf", "--scheme", "q8_0", status=3)
    assert "token type" in done.stderr and "format=compressed-tensors" in done.stderr
    quantd("quantize", folder, "-o", tmp_path / "int8", "--format", "compressed-tensors")
    answers = ["Paris is the capital of France.", "Cats sleep for most of the day."]
    pairs = transformers.AutoTokenizer.from_pretrained(folder)(
        ["What is the capital of France?"] * 2, answers, padding=True, return_tensors="pt"
    )
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    # sentence-transformers calls forward() itself, and so runs no hook.
    wanted, found = (load(path).forward(**pairs).logits for path in (folder, tmp_path / "int8"))
    torch.testing.assert_close(found, wanted, atol=0.3, rtol=0)


def test_the_oldest_folders_give_the_same_file(server, tmp_path):
    tiny(folder := tmp_path / "model", "Bert")
    wanted = server.result(convert(server, folder))
    (folder / "tokenizer.json").unlink()
    shutil.copy(hf_hub_download(FAMILIES["Bert"], "vocab.txt"), folder)
    tensors = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x
        for name, x in load_file(folder / "model.safetensors").items()
    }
    save_file(tensors, folder / "model.safetensors")
    assert server.result(convert(server, folder)) == wanted


@pytest.mark.parametrize("name", [FAMILIES["Bert"], "intfloat/e5-small-v2"])
def test_a_real_model_keeps_its_vectors_in_eight_bits(tmp_path, name):
    wanted_files = ["*.json", "vocab.txt", "model.safetensors"]
    folder = snapshot_download(name, allow_patterns=wanted_files, local_dir=tmp_path / "model")
    quantd("quantize", folder, "-o", tmp_path / "model.gguf", "--scheme", "q8_0")
    model = transformers.AutoModel.from_pretrained(folder).requires_grad_(False)
    wanted = model(ids_of(tmp_path / "model")).last_hidden_state.mean(1)
    found = torch.tensor(embedding(tmp_path / "model.gguf"))
    assert torch.cosine_similarity(found, wanted).item() > 0.999
