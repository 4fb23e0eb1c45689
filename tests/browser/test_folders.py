"""Of a folder, the page sends what the Python client does."""

import json

import pytest

from harness.server import until
from quantd.folders import files_of
from support.cli import write_folder

STATES = "mp_rank_00_model_states.pt"
MODEL = {"config.json": "{}", "model.safetensors": "", "README.md": "", "LICENSE": ""}
ADAPTER = {"adapter_config.json": "{}", "adapter_model.safetensors": ""}
POOLING = {"modules.json": '[{"type": "own.Step"}]', "own.py": "", "1_Pooling/config.json": ""}
PRIVATE = ["hf_token.txt", "id_rsa", "credentials.json", "train.py", "a.zip", "1_Pooling/notes.md"]
FOLDERS = {
    "two copies": MODEL | {"pytorch_model.bin": ""},
    "shards": {
        "config.json": "{}",
        "model.safetensors.index.json": json.dumps({"weight_map": {"w": "a.safetensors"}}),
        "a.safetensors": "",
        "consolidated.safetensors": "",
    },
    "custom code": MODEL
    | {"config.json": '{"a": NaN, "auto_map": {"A": "modeling_a.A", "B": "o/r--train.B"}}'}
    | {"modeling_a.py": "from .b.c import train", "b/c.py": "from . import (\nd)", "b/d.py": ""},
    "an adapter": ADAPTER | POOLING | {"value_head.safetensors": "", "tekken.json": ""},
    "DeepSpeed": {"config.json": "{}", "latest": "global_step9"}
    | {f"global_step{step}/{STATES}": "" for step in (9, 10)},
    "ONNX": {"model.onnx": "", "model.onnx_data": ""},
}


def written(folder, files):
    write_folder(folder, {name: text.encode() for name, text in files.items()})
    return folder


@pytest.mark.parametrize("case", FOLDERS)
def test_only_what_a_loader_reads_is_chosen(page, tmp_path, case):
    folder = written(tmp_path / "in", FOLDERS[case] | dict.fromkeys(PRIVATE, "?"))
    page.pick(folder, control="#folder")
    chosen = set(page.each("#chosen .grow"))
    assert chosen == files_of(folder)[0].keys() and not chosen.intersection(PRIVATE)


def test_a_model_beside_an_adapter_is_refused(page, tmp_path):
    page["#folder"].send_keys(str(written(tmp_path / "in", MODEL | ADAPTER)))
    until(lambda: "both a model and a LoRA adapter" in page.text("#problems"))
    assert not page.each("#chosen .grow")
