"""The Python client picks from a folder what the server does. Each has its own globs."""

import json
import re
from pathlib import Path

from harness.files import pack, weights
from harness.server import ok
from quantd import folders
from support.cli import write_folder
from support.client import connect

SOURCE = "".join(Path(f"lib/formats/folder/{name}.c").read_text() for name in ("names", "choose"))
UNSENT_FOLDERS = "ignored_folders", "training_folders", "export_folders"


def quoted(pattern, text):
    return re.findall(r'"(.*?)"', re.search(pattern, text, re.DOTALL)[1])


def server_globs(*tables):
    return [glob for table in tables for glob in quoted(rf" {table}\[\] = \{{(.*?)\}};", SOURCE)]


def test_the_kinds_of_weights_come_in_the_servers_order():
    assert server_globs("weights") == folders.WEIGHTS


def test_the_client_and_the_page_tell_files_apart_as_the_server_does():
    page = Path("server/web/folder.js").read_text()
    listed = {
        name: quoted(rf" {name} = (.*?);", page) for name in re.findall(r"(\w+) = \[\n", page)
    }
    assert server_globs(*UNSENT_FOLDERS) == folders.UNSENT_FOLDERS == listed["UNSENT_FOLDERS"]
    assert server_globs("weights_files") == folders.ANY_WEIGHTS == listed["ANY_WEIGHTS"]
    assert server_globs("training_files") == listed["TRAINING_FILES"]
    assert server_globs("ignored_files", "training_files") == folders.UNSENT_FILES
    assert server_globs("settings_files") == folders.SETTINGS == listed["SETTINGS"]
    assert listed["WEIGHTS"] == folders.WEIGHTS


def test_all_that_the_server_takes_beside_the_weights_is_sent(tmp_path):
    globs = server_globs("settings_files")
    globs = [re.sub(r"\[(.).*?]", r"\1", glob) for glob in globs]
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
