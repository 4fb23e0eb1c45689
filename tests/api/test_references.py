import os
from urllib.parse import quote

import pytest

from support.files import npy, weights
from support.server import refused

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
