"""The Python client picks from a folder what the server does."""

import json
import re

import pytest

from harness.files import pack, weights
from harness.server import ok
from quantd import folders
from quantd.texts import Reader
from support.cli import write_folder
from support.client import connect


def test_all_that_the_server_takes_beside_the_weights_is_sent(tmp_path):
    globs = [re.sub(r"\[(.).*?]", r"\1", glob) for glob in folders.SETTINGS]
    extras = {glob.replace("*", part) for glob in globs for part in ("", "x")}
    names = {name for name in extras if name[0] != "."} | {"config.json", "model.safetensors"}
    assert "tokenizer.json" in names
    write_folder(tmp_path, dict.fromkeys(names | {"optimizer.pt"}, b""))
    sent, left_out = folders.files_of(tmp_path)
    assert (set(sent), left_out) == (names, ["optimizer.pt"])


def test_what_no_loader_reads_is_not_uploaded(tmp_path):
    config = b'{"auto_map": {"AutoModel": "modeling_a.A"}}'
    read = {"config.json": config, "modeling_a.py": b"from .b import c", "b.py": b""}
    read["model.safetensors"] = b""
    private = ["backup.zip", "c.py", "credentials.json", "hf_token.txt", "id_rsa", "notes/a.md"]
    write_folder(tmp_path, read | dict.fromkeys(private, b""))
    sent, left_out = folders.files_of(tmp_path)
    assert (sent.keys(), left_out) == (read.keys(), private)


def test_of_two_sharded_copies_the_one_that_a_reference_gives_is_sent(server, root):
    folder = root / "two-indexes"
    for seed, name in enumerate(["consolidated", "model"]):
        shard = f"{name}-1.safetensors"
        index = json.dumps({"weight_map": {"w": shard}}).encode()
        files = {shard: pack({"w": weights(4, 64, seed=seed)})}
        write_folder(folder, files | {f"{name}.safetensors.index.json": index})
    referred = ok(server.post("/quantize", json={"source": f"file://{folder}", "response": "blob"}))
    with connect(server.url) as client:
        assert client.quantize(folder).read() == referred.content


def test_a_list_of_names_is_never_taken_for_documents(server, tmp_path):
    write_folder(tmp_path, {"model/config.json": b"{}", "a.txt": b"abc"})
    with pytest.raises(FileNotFoundError, match="tarin.jsonl"):
        connect(server.url).quantize(b"", text=[str(tmp_path / "a.txt"), "tarin.jsonl"])
    with pytest.raises(FileNotFoundError, match="holds no text"):
        connect(server.url).quantize(b"", text=tmp_path / "model")


def test_only_the_text_of_a_row_is_uploaded():
    def sent(*rows):
        [(_, data)] = Reader({}, lambda: None).files_of(rows)
        return json.loads(data)

    assert sent({"prompt": "a", "completion": "b", "email": "c"}) == {
        "prompt": "a",
        "completion": "b",
    }
    assert sent({"body": "a", "email": "c"}) == {"body": None, "email": None}
