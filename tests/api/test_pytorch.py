"""Checkpoints that are made by hand; tests/interop has those that PyTorch makes."""

import pickle
import zipfile

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from support import files
from support.archives import call, checkpoint, named, ops, tensor, zipped
from support.files import weights
from support.server import ok, refused

S = weights(240)
W = tensor((6, 40), (40, 1))
OPTIMIZER = {"state": {0: {"exp_avg": W}}, "param_groups": [{"lr": 0.1}]}
PUT, GET = pickle.BINPUT, pickle.BINGET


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


PAIRS = call("collections.OrderedDict", [["w", W]])
LAYOUTS = [
    (W, ["tensor"], None),
    ([W, W], ["0", "1"], None),
    ({"a.w": W, "model": W, "rng_state.w": W}, ["a.w", "model", "rng_state.w"], None),
    (PAIRS, ["w"], None),
    ({"epoch": 3, "state_dict": {"w": W}, "opt": OPTIMIZER}, ["w"], "'epoch', 'opt'"),
    ({"step": 1, "ema": {"w": W}, "model": {"w": W}}, ["w"], "'ema', 'step'"),
    ({"state": {"model": {"w": W, "n": 1}, "loss": W}}, ["w"], "'state.loss', 'state.model.n'"),
    ({"mine": {"w": W}, "rng_state": W, "opts": [OPTIMIZER]}, ["w"], "'rng_state', 'opts'"),
    ({"g": {"w": W}, "d": {"w": W, 7: [W]}, "o": OPTIMIZER}, ["g.w", "d.w", "d.7.0"], "'o'"),
    ({"w": W} | dict.fromkeys(range(100, 5100)), ["w"], "and 4949 more"),
]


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


def doubled(value, times):
    return ops(value) + (PUT + b"\0" + GET + b"\0" + pickle.TUPLE2) * times


def wrapped(value, times):
    return wrapped(call("torch._utils._rebuild_parameter", value), times - 1) if times else value


BAD_PICKLES = [
    (b"}" + PUT + b"\0" + ops({"w": W, "me": GET + b"\0"})[1:], 400, "'me' contains itself"),
    (b"}" + PUT + b"\0" + ops({"w": W, "model": GET + b"\0"})[1:], 400, "contains itself"),
    (doubled((W, *[None] * 50), 40), 413, "500000 entries"),
    (W + pickle.TUPLE1 * 100_000, 413, "64 deep"),
    (b"N0" * 4_000_001, 413, "8000000 opcodes"),
    ({"n" * 513: W}, 413, "512 bytes"),
    ({"a\0b": W}, 400, "zero byte"),
    ({b"U\1\xff": W}, 400, "UTF-8"),
    (tensor((1 << 20, 1 << 20), (0, 0)), 413, "1100 times"),
    (tensor((1 << 40, 1 << 40), (0, 0)), 413, "2^48"),
    (tensor((1,) * 17, (1,) * 17), 413, "16 dimensions"),
    (tensor((6, 40), (40, 1), 1), 400, "cut short"),
    (tensor((5, 2), (1 << 62, 1)), 400, "cut short"),
    (tensor((2,), (1,), 1 << 62), 400, "offset"),
    (tensor((2,), (-1,), 5), 400, "strides"),
    (tensor((2, 2), (1,)), 400, "strides"),
    (tensor((2,), (1,), key="1"), 400, "data/1 is missing"),
    (tensor((2,), (1,), 0, {"neg": True}, dtype="i8"), 422, "resolve_neg"),
    (W.replace(b"Float", b"ComplexDouble"), 422, "ComplexDoubleStorage"),
    (call("torch._utils._rebuild_tensor_v2"), 400, "no storage"),
    (wrapped(1, 1), 400, "not a tensor"),
    (wrapped(W, 20), 400, "not a tensor"),
    (OPTIMIZER, 422, "no tensors"),
    (pickle.BINBYTES8 + b"\xff" * 8, 400, "cut short"),
    (b"cno end", 400, "cut short"),
    (b"N" + pickle.LONG_BINPUT + b"\xff" * 4, 400, "numbers more"),
    (GET + b"\7", 400, "never had"),
    (b"N(" + pickle.TUPLE1, 400, "not there"),
    (b"Nt", 400, "not there"),
    (b"}(Nu", 400, "without a value"),
    (b"NNa", 400, "not a list"),
    (named("os.mkdir") + b"Nb", 400, "not an object"),
    (b"(ios\nmkdir\n", 400, "opcode 0x69"),
]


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
