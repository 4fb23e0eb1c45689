"""Models of several files, uploaded as fields or as a tar."""

import json
import subprocess
import tarfile

import numpy as np
import pytest

from harness.files import npy, pack, tar, unpack, weights
from harness.server import ok, refused, warnings_of

A, B = {"a.weight": weights(4, 64)}, {"b.weight": weights(8, 32, seed=1)}
INDEX = {"weight_map": {"a.weight": "m-1.safetensors", "b.weight": "m-2.safetensors"}}
SHARDED = {
    "m-2.safetensors": pack(B),
    "model.safetensors.index.json": json.dumps(INDEX).encode(),
    "m-1.safetensors": pack(A),
}
FOLDER = SHARDED | {
    "config.json": b'{"limit": Infinity}',
    "README.md": b"# Hello",
    "merges.txt": b"",
}


def blob_of(server, named):
    return ok(server.send_files(named, response="blob")).content


@pytest.mark.parametrize("named", [SHARDED, FOLDER])
def test_shards_give_the_result_of_the_whole_in_any_order(server, named):
    assert (
        blob_of(server, named)
        == blob_of(server, dict(reversed(named.items())))
        == server.blob(A | B)
    )


def test_a_folder_with_its_weights_twice_is_read_once_and_says_so(server):
    job = ok(server.send_files(FOLDER | {"consolidated.safetensors": A | B})).json()
    assert [t["name"] for t in job["tensors"]] == ["a.weight", "b.weight"]
    assert warnings_of(job) == ["skipped_object"] and "consolidated" in job["warnings"][0]["detail"]


def test_weights_beside_a_config_need_no_usual_name(server):
    assert blob_of(server, {"config.json": {}, "step-100": A | B}) == server.blob(A | B)


def test_a_missing_or_cut_shard_is_named_before_any_work(server):
    before = server.stored_files()
    missing = {name: body for name, body in SHARDED.items() if name != "m-2.safetensors"}
    refused(
        server.send_files(missing, dry_run=True),
        400,
        "malformed_file",
        "m-2.safetensors",
        "missing",
    )
    cut = SHARDED | {"m-2.safetensors": pack(B)[:-4]}
    refused(
        server.send_files(cut, dry_run=True), 400, "malformed_file", "m-2.safetensors", "cut short"
    )
    other = SHARDED | {"m-2.safetensors": pack({"c": weights(2, 2)})}
    refused(server.send_files(other), 400, "malformed_file", "b.weight", "m-2.safetensors")
    assert set(server.stored_files()) <= set(before)


@pytest.mark.parametrize(
    "shard", ["../m.safetensors", "/m.safetensors", "a/../../m", "..\\m", "", 3]
)
def test_an_index_cannot_name_a_file_outside_its_folder(server, shard):
    named = {
        "model.safetensors.index.json": {"weight_map": {"a.weight": shard}},
        "m.safetensors": A,
    }
    refused(server.send_files(named), 400, "malformed_file", "inside its folder")


@pytest.mark.parametrize("index", [b"{", b"[]", b"{}"])
def test_a_damaged_index_is_named(server, index):
    refused(
        server.send_files(SHARDED | {"model.safetensors.index.json": index}),
        400,
        "malformed_file",
        "index.json",
    )


def test_two_models_in_one_folder_are_not_guessed_between(server):
    refused(
        server.send_files({"config.json": {}, "a.pt": A, "b.pt": B}),
        422,
        "unsupported_model",
        "a.pt",
        "b.pt",
    )


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_of_a_folder_is_that_folder(server, form):
    deep = "./" + "r\u00fcn/" * 25
    named = {"._x": b"\0\5"} | {deep + name: body for name, body in FOLDER.items()}
    named |= {f"{deep}._config.json": b"\0\5", f"{deep}onnx/model.onnx": b"\x08"}
    assert server.blob(tar(named, format=form)) == server.blob(A | B)


def test_a_tar_on_disk_is_read_where_it_lies(server, root, tmp_path):
    for name, body in FOLDER.items():
        (tmp_path / name).write_bytes(body)
    subprocess.run(["tar", "-cf", root / "model.tar", "-C", tmp_path, "."], check=True)
    assert server.blob(b"", source=f"file://{root}/model.tar") == server.blob(A | B)
    (tmp_path / "link").symlink_to("README.md")
    subprocess.run(["tar", "-cf", root / "model.tar", "-C", tmp_path, "."], check=True)
    refused(
        server.send(b"", source=f"file://{root}/model.tar"),
        400,
        "malformed_file",
        "link",
        "--dereference",
    )


def test_a_bad_tar_says_why(server):
    whole = tar({"w.npy": npy(weights(64, 64))})
    refused(server.send(whole[:2000]), 400, "malformed_file", "cut short")
    refused(server.send(tar({"inner.tar": whole})), 415, "unknown_format", "within")


@pytest.mark.parametrize(
    "layer",
    [
        {"m.qweight": np.ones((4, 8), "i4"), "m.scales": weights(2, 8).astype("f2")},
        {"m.weight": np.ones((4, 8), "i1"), "m.weight_scale": weights(4, 1)},
        {"m.weight_packed": np.ones((4, 8), "i4"), "m.weight_scale": weights(4, 2)},
    ],
)
def test_layers_that_another_tool_quantized_are_kept_with_a_warning(server, layer):
    job = server.job(layer | A)
    assert warnings_of(job) == ["already_quantized"]
    result = unpack(server.result(job))
    assert "a.weight.qdata" in result
    for name, array in layer.items():
        assert result[name].tobytes() == array.tobytes()
