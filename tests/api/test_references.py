import json
import os
from urllib.parse import quote

import gguf
import pytest

from harness.files import npy, weights
from harness.server import refused
from support.models import FIRST, FOLDER, INDEX, SECOND, WHOLE

X = weights(4, 256)


def test_a_file_under_a_root_gives_the_result_of_its_upload(server, root):
    path = root / "a b#\u00e9.npy"
    path.write_bytes(npy(X))
    (root / "link").symlink_to(path)
    for source in f"file://{quote(str(path))}", f"file://{path}", f"file://localhost{root}/link":
        assert server.blob(b"", source=source) == server.blob(X)


@pytest.mark.parametrize("waits", [True, False])
def test_no_path_leads_out_of_the_roots(start, tmp_path, waits):
    inside, outside = tmp_path / "models", tmp_path / "models-private"
    inside.mkdir()
    outside.mkdir()
    (outside / "w.npy").write_bytes(npy(X))
    (inside / "file").symlink_to(outside / "w.npy")
    (inside / "folder").symlink_to(outside)
    server = start("--file-root", inside)
    for path in [
        "models-private/w.npy",
        "models-private/missing.npy",
        "models/../models-private/w.npy",
        "models/%2e%2e/models-private/w.npy",
        "models/file",
        "models/folder/w.npy",
        "models/folder/missing.npy",
    ]:
        reply = server.send(b"", source=f"file://{tmp_path}/{path}", async_=not waits)
        refused(reply, 403, "forbidden_source", "--file-root")


def test_a_source_that_cannot_be_read_says_why(server, root):
    os.mkfifo(root / "pipe")
    refused(server.send(b"", source=f"file://{root}/gone"), 502, "source_failed", "No such file")
    refused(server.send(b"", source=f"file://{root}/pipe"), 502, "source_failed", "regular")
    refused(server.send(b"", source="file://w.npy"), 400, "invalid_option", "absolute")
    refused(server.send(b"", source=f"file://{root}/a%00b"), 400, "invalid_option")
    refused(server.send(b"", source="/models/w.npy"), 400, "invalid_option", "file://")
    refused(server.send(b"", source="job://nothing"), 404, "not_found", "nothing")


def write(folder, named):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in named.items():
        (folder / name).write_bytes(data)
    return f"file://{folder}"


def test_a_folder_and_an_index_give_the_result_of_the_whole(server, root):
    url = write(root / "sharded", FOLDER)
    write(root / "sharded/model.safetensors", {"other.npy": npy(X)})  # a folder is no file
    for source in url, f"{url}/", f"{url}/{INDEX}":
        assert server.blob(b"", source=source) == server.blob(WHOLE)
    (root / "sharded" / SECOND).unlink()
    refused(server.send(b"", source=url, dry_run=True), 502, "source_failed", SECOND)
    refused(server.send(b"", source=write(root / "bare", {})), 502, "source_failed", "no folder")


def test_any_part_of_a_split_gguf_brings_the_others(server, root):
    url = write(root / "split", {})
    writer = gguf.GGUFWriter(root / "split/m.gguf", "test", split_max_tensors=1)
    for name in "cab":
        writer.add_tensor(f"{name}.weight", weights(4, 64, seed=ord(name)))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    for source in url, f"{url}/m-00002-of-00003.gguf":
        job = server.job(b"", source=source, scheme="q8_0")
        assert [t["name"] for t in job["tensors"]] == ["c.weight", "a.weight", "b.weight"]


def test_a_folders_links_may_lead_anywhere_inside_the_roots_and_nowhere_else(start, tmp_path):
    cache = tmp_path / "cache"
    snapshot = cache / "snapshots/abc"
    url = write(snapshot, {})
    for number, (name, data) in enumerate(FOLDER.items()):
        write(cache / "blobs", {str(number): data})
        (snapshot / name).symlink_to(f"../../blobs/{number}")
    server = start("--file-root", cache)
    for source in url, f"{url}/{INDEX}":
        assert server.blob(b"", source=source) == server.blob(WHOLE)

    write(tmp_path, {"private": FOLDER[FIRST]})
    (snapshot / FIRST).unlink()
    (snapshot / FIRST).symlink_to(tmp_path / "private")
    refused(server.send(b"", source=url), 403, "forbidden_source", "--file-root")
    for shard in "../private", str(tmp_path / "private"):
        url = write(cache, {INDEX: json.dumps({"weight_map": {"w": shard}}).encode()})
        refused(server.send(b"", source=f"{url}/{INDEX}"), 400, "malformed_file", "inside")
