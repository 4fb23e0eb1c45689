"""One scheme with `-o FOLDER/` writes its file there, under its own name."""

import json
import os
from pathlib import Path

import onnx
import pytest

from support import seeded
from support.adapters import BASE, adapter
from support.cli import contents, quantd, write_folder
from support.graphs import linear, saved_apart


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder(Path("tiny"), seeded.folder("Llama"))


def written(*words, **keywords):
    return json.loads(quantd("quantize", *words, "--json", **keywords).stdout)["result"]["path"]


@pytest.mark.parametrize("out", ["new/", "old", "old/"])
def test_the_file_is_named_after_its_model_and_scheme_and_spares_its_neighbours(out):
    write_folder(Path("old"), {"notes": b"mine", "tiny-Q4_K_M.gguf": b"earlier"})
    folder = Path(out)
    before = contents(folder)
    quantd("quantize", "tiny", "-o", "alone.gguf", "--scheme", "q4_k_m")
    assert written("tiny", "-o", out, "--scheme", "q4_k_m") == f"{folder}/tiny-Q4_K_M.gguf"
    assert contents(folder) == before | {"tiny-Q4_K_M.gguf": Path("alone.gguf").read_bytes()}


@pytest.mark.parametrize(
    "words, name",
    [
        ([], "tiny-Q4_K_M.gguf"),
        (["--name", "other", "--scheme", "Q8_0"], "other-Q8_0.gguf"),
        (["--scheme", "int8"], "tiny-int8.safetensors"),
        (["--scheme", "q8_0", "--format", "safetensors"], "tiny-q8_0.safetensors"),
    ],
)
def test_a_model_becomes_a_gguf_unless_the_scheme_or_the_format_is_another(words, name):
    assert written("tiny", "-o", "out/", *words).lower() == f"out/{name}".lower()
    (data,) = contents(Path("out")).values()
    assert data.startswith(b"GGUF") == name.endswith(".gguf")


@pytest.mark.parametrize("source", [".", "./", "../tiny/.", "model.safetensors", "../link"])
def test_the_name_is_that_of_the_folder_however_it_is_written(source):
    os.symlink("tiny", "link")
    name = "link" if "link" in source else "tiny"
    assert (
        written(source, "-o", "../out/", "--scheme=q8_0", cwd="tiny") == f"../out/{name}-Q8_0.gguf"
    )


@pytest.mark.parametrize("out", ["new/", "."])
def test_parts_and_external_data_come_with_their_file(out, tmp_path):
    first = Path(written("tiny", "-o", out, "--scheme", "q8_0", "--split-size", "500kB"))
    parts = sorted(path.name for path in Path(out).glob("*.gguf"))
    assert parts == [f"tiny-Q8_0-0000{n}-of-00002.gguf" for n in (1, 2)] and first.name == parts[0]
    saved_apart(linear()[0], tmp_path)
    model = written("m.onnx", "-o", out + "/", "--format", "onnx", "--external-data")
    assert model.endswith(".onnx")
    quantd("quantize", "m.onnx", "-o", "alone.onnx")
    loaded, alone = (onnx.load(path).graph.initializer for path in (model, "alone.onnx"))
    assert [each.raw_data for each in loaded] == [each.raw_data for each in alone]


def test_it_does_not_replace_an_input_that_has_its_name():
    Path("out").mkdir()
    quantd("quantize", "tiny", "-o", "out/tiny-Q8_0.gguf", "--scheme", "bf16")
    before = contents()
    words = "quantize", "out/tiny-Q8_0.gguf", "-o", "out", "--scheme", "q8_0", "--name", "tiny"
    assert "one of the inputs" in quantd(*words, status=2).stderr
    assert contents() == before


@pytest.mark.parametrize("words", [[], ["--scheme", "q8_0"]])
def test_a_dry_run_plans_what_the_folder_would_get(words):
    line = "quantize", "tiny", "-o", "out/", "--json", *words
    planned = json.loads(quantd(*line, "--dry-run").stdout)
    assert not Path("out").exists()
    made = json.loads(quantd(*line).stdout)
    assert planned["options"]["format"] == "gguf"
    assert (planned["name"], planned["size_bytes"]) == (made["name"], made["size_bytes"])


def test_an_adapter_is_merged_into_its_base_and_becomes_a_gguf(tmp_path):
    write_folder(Path("base"), BASE)
    write_folder(Path("lora"), adapter(base_model_name_or_path=str(tmp_path / "base")))
    quantd("quantize", "base", "--adapter", "lora", "-o", "merged.gguf")
    assert written("lora", "-o", "out/") == "out/lora-Q4_K_M.gguf"
    assert contents(Path("out")) == {"lora-Q4_K_M.gguf": Path("merged.gguf").read_bytes()}
