"""The Python client picks from a folder what the server does. Each has its own globs."""

import json
import re
from pathlib import Path

from quantd import folders
from support.cli import write_folder
from support.client import connect
from support.files import pack, weights
from support.server import ok

SOURCE = Path("lib/formats/folder/folder.c").read_text()


def server_globs(table):
    return re.findall(r'"(.*?)"', re.search(rf"{table}\[\] = \{{(.*?)\}};", SOURCE, re.DOTALL)[1])


def test_the_kinds_of_weights_come_in_the_servers_order():
    assert server_globs("weights") == folders.WEIGHTS


def test_all_that_the_server_takes_beside_the_weights_is_sent(tmp_path):
    extras = {glob.replace("*", part) for glob in server_globs("globs") for part in ("", "x")}
    names = {name for name in extras if name[0] != "."} | {"config.json", "model.safetensors"}
    assert "tokenizer.json" in names
    write_folder(tmp_path, dict.fromkeys(names | {"optimizer.pt"}, b""))
    assert {file.name for file in folders.files_of(tmp_path)} == names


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
