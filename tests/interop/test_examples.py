"""The programs of examples/, as users start them."""

import runpy
import sys

import gguf
import numpy as np
import pytest
import torch

from support.client import connect
from support.llama import run
from support.saved_models import build
from support.tokenizer_files import CORPUS, pieces_as_json


@pytest.fixture
def example(server, monkeypatch):
    """In this process, since importing torch takes longer than their work."""
    monkeypatch.setenv("QUANTD_URL", server.url)
    monkeypatch.setenv("no_proxy", "*")

    def start(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(f"examples/{name}", run_name="__main__")

    return start


def test_each_checkpoint_of_the_training_loop_is_better_than_the_last(example, server, tmp_path):
    example("train.py", tmp_path)
    x, losses = torch.randn(256, 64), []
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 64))
    for path in sorted(tmp_path.iterdir()):
        model.load_state_dict(connect(server.url).dequantize(path, framework="torch"))
        losses.append((model(x) - x.roll(1, dims=1)).square().mean().item())
    assert 1 > losses[0] > losses[1] > losses[2]


def test_llama_cpp_runs_the_model_and_its_importance_reaches_every_layer(
    example, tmp_path, recwarn
):
    (folder := tmp_path / "model").mkdir()
    pieces_as_json(folder)
    build(folder, "Llama", "f32", {"vocab_size": 901, "hidden_size": 256, "intermediate_size": 256})
    (text := tmp_path / "text").write_text("\n".join(CORPUS[:60]))
    plain, weighed = paths = tmp_path / "plain.gguf", tmp_path / "weighed.gguf"
    example("to_llama_cpp.py", folder, plain)
    example("to_llama_cpp.py", folder, weighed, "--text", text)
    [missing] = [str(w.message) for w in recwarn if "missing_importance" in str(w.message)]
    assert "token_embd" in missing and "more)" not in missing
    for a, b in zip(*(gguf.GGUFReader(path).tensors for path in paths), strict=True):
        linear = len(a.shape) == 2 and a.name != "token_embd.weight"
        assert np.array_equal(a.data, b.data) != linear, a.name
    said = run("llama-completion", "-m", weighed, "-p", "def", "-n", 4, "-c", 64, "--ignore-eos")
    assert "eval time" in said
