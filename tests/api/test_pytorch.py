"""Checkpoints that are made by hand; tests/interop has those that PyTorch makes."""

import pickle
import zipfile

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from harness import files
from harness.server import ok, refused
from support.archives import call, checkpoint, ops, tensor, zipped
from support.pickles import BAD_PICKLES, GET, LAYOUTS, PUT, S, W, wrapped


def kept(server, body):
    return files.unpack(server.blob(body, scheme="keep"))


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("order", ["little", "big"])
def test_views_of_one_storage_give_their_true_values(server, method, order):
    x = S.reshape(6, 40)
    views = {
        "plain": (W, x),
        "tied": (W, x),
        "transposed": (tensor((40, 6), (1, 40)), x.T),
        "sliced": (tensor((2, 10), (80, 3), 45), x[1:5:2, 5:35:3]),
        "expanded": (tensor((3, 40), (0, 1), 80), np.tile(x[2], (3, 1))),
        "scalar": (tensor((), (), 239), x[-1, -1]),
        "empty": (tensor((0, 4), (1, 9), 999), np.zeros((0, 4), "f4")),
        "negated": (tensor((40, 5), (1, 40), 40, {"neg": True}), -x[1:].T),
    }
    saved = {name: view for name, (view, _) in views.items()}
    storage = S.astype(S.dtype.newbyteorder(order))
    body = checkpoint(saved, storage, method=method, byteorder=order)
    assert server.blob(body) == server.blob({name: x for name, (_, x) in views.items()})


def test_overlapping_strides_are_read_only_from_a_stored_member(server):
    saved = {"w": tensor((9, 9), (2, 3))}
    found = kept(server, checkpoint(saved, S))["w"]
    np.testing.assert_array_equal(found, as_strided(S, (9, 9), (8, 12)))
    body = checkpoint(saved, S, method=zipfile.ZIP_DEFLATED)
    refused(server.send(body), 422, "unsupported_model", "'w'", "overlap")


@pytest.mark.parametrize("saved, names, skipped", LAYOUTS, ids=range(len(LAYOUTS)))
def test_the_model_is_found_and_the_rest_is_named_in_one_warning(server, saved, names, skipped):
    job = server.job(checkpoint(saved, S))
    assert [found["name"] for found in job["tensors"]] == names
    assert [(w["code"], w["detail"].endswith(skipped)) for w in job["warnings"]] == (
        [("skipped_object", True)] if skipped else []
    )


def test_shards_make_one_checkpoint(server):
    parts = [
        ("file", (f"pytorch_model-0000{i}-of-00002.bin", checkpoint({name: W}, S * i)))
        for i, name in ((1, "a"), (2, "b"))
    ]
    expected = server.blob({"a": S.reshape(6, 40), "b": S.reshape(6, 40) * 2})
    assert ok(server.post("/quantize?response=blob", files=parts)).content == expected


def test_nothing_in_a_pickle_is_run(server, tmp_path):
    marker = tmp_path / "marker"
    makes_marker = call("os.mkdir", str(marker))
    job = server.job(checkpoint({"w": W, "hook": makes_marker}, S))
    assert "'hook'" in job["warnings"][0]["detail"]
    refused(server.send(checkpoint(makes_marker)), 422, "empty_input", "no tensors")
    assert not marker.exists()
    pickle.loads(makes_marker + pickle.STOP)
    assert marker.exists()


def test_a_hundred_thousand_tensors_are_listed(server):
    first = tensor((1,), (1,)) + PUT + b"\0"
    saved = {"w": first} | {f"w{i}": GET + b"\0" for i in range(100_000)}
    # The last one fails, so that all are read and none has to be reported.
    body = checkpoint(saved | {"last": tensor((241,), (1,))}, S)
    refused(server.send(body), 400, "malformed_file", "'last'")


@pytest.mark.parametrize("saved, status, words", BAD_PICKLES, ids=range(len(BAD_PICKLES)))
def test_a_bad_pickle_is_refused_by_cause(server, saved, status, words):
    response = server.send(checkpoint(saved, S))
    assert response.status_code == status and words in response.json()["detail"], response.text


def test_a_bad_container_is_refused_by_cause(server):
    refused(server.send(checkpoint(W, S, byteorder="pdp")), 400, "malformed_file", "byteorder")
    refused(server.send(checkpoint(W, S)[:-200]), 400, "malformed_file", "cut short")
    long = {"m/data.pkl": b"B\0\0\0\4" + bytes(64 << 20) + b"."}
    refused(server.send(zipped(long, zipfile.ZIP_DEFLATED)), 413, "too_large", "64 MiB")
    views = [tensor((1,), (1,), i) for i in range(400)]
    body = checkpoint(views, np.zeros(1 << 20, "u1"), method=zipfile.ZIP_DEFLATED)
    refused(server.send(body), 413, "too_large", "32 times")


def test_a_damaged_pickle_is_refused_or_read_but_never_breaks_the_server(server):
    whole = ops({"model": {"w": wrapped(W, 1)}, "n": 1})
    for at in range(len(whole)):
        for byte in b"\0", b"t", b"":
            body = checkpoint(whole[:at] + byte + whole[at + 1 :], S)
            assert server.send(body, dry_run=True).status_code in (200, 400, 413, 422)
