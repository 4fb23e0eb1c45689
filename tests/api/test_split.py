"""GGUF in parts. tests/interop gives them to llama.cpp."""

import gguf
import pytest

from harness.files import tar, untar
from harness.server import refused
from support import seeded
from support.cli import quantd, write_folder

FOLDER = seeded.folder("Llama", width=64)
GGUF = {"format": "gguf", "scheme": "q8_0"}


def tensors_of(*paths):
    return [(t.name, t.data.tobytes()) for path in paths for t in gguf.GGUFReader(path).tensors]


@pytest.mark.parametrize("limit", [9000, 20_000, 1 << 30])
def test_the_parts_are_within_the_limit_and_hold_the_whole(server, tmp_path, limit):
    (tmp_path / "whole").write_bytes(whole := server.blob(tar(FOLDER), **GGUF))
    job = server.job(tar(FOLDER), split_size=limit, **GGUF)
    write_folder(tmp_path, parts := untar(server.result(job)))
    count = len(parts)
    assert list(parts) == [f"model-{i + 1:05}-of-{count:05}.gguf" for i in range(count)]
    assert [file["name"] for file in job["result"]["files"]] == list(parts)
    assert max(map(len, parts.values())) <= limit and count <= 1 + 2 * len(whole) // limit
    assert tensors_of(*(tmp_path / name for name in parts)) == tensors_of(tmp_path / "whole")
    assert server.blob(tar(parts), scheme="keep") == server.blob(whole, scheme="keep")


def test_the_command_names_them_after_its_output(tmp_path):
    write_folder(tmp_path / "in", FOLDER)
    words = "quantize", "in", "-o", "my-model.gguf", "--scheme", "q8_0", "--split-size", "40kB"
    assert "Wrote my-model-00001-of-00002.gguf" in quantd(*words, cwd=tmp_path).stdout
    names = {"in", "my-model-00001-of-00002.gguf", "my-model-00002-of-00002.gguf"}
    assert {path.name for path in tmp_path.iterdir()} == names


def test_a_limit_that_cannot_be_kept_is_refused(server):
    for limit, words in (100, "metadata"), (4400, "tensor '"):
        reply = server.send(tar(FOLDER), split_size=limit, **GGUF)
        refused(reply, 400, "invalid_option", words, "`split_size`")
    refused(server.send(tar(FOLDER), split_size="1GB"), 400, "invalid_option", "format=gguf")
