"""ONNX as a container: what is read, what is refused, and what comes out as it went in."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from harness.files import pack, tar, untar
from harness.server import ok, refused
from support.cli import contents, quantd, write_folder
from support.client import connect
from support.graphs import (
    arrays_of,
    branching,
    error_of,
    linear,
    node,
    normal,
    run,
    saved_apart,
)
from support.remote import put_on_hub

MODEL, FEED = linear()
BYTES = MODEL.SerializeToString()
UNKNOWN = b"\xfa\x3e\x03new"  # field 1007, with three bytes


def field(number, body):
    """A field with a length, for a number below 16."""
    length, head = len(body), [number << 3 | 2]
    while length >= 128:
        head, length = [*head, length & 127 | 128], length >> 7
    return bytes([*head, length]) + body


def with_entries(**entries):
    """The model, with `w` said to be external."""
    model = onnx.load_from_string(BYTES)
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, text in entries.items():
        tensor.external_data.add(key=key, value=text)
    return model.SerializeToString()


def test_what_is_not_quantized_comes_out_as_it_went_in(server):
    model, _ = branching()
    graph, kinds = model.graph, onnx.TensorProto
    graph.initializer.extend(
        [
            helper.make_tensor("listed", kinds.FLOAT, [600], normal(600)),
            helper.make_tensor("halves", kinds.FLOAT16, [600], normal(600)),
            helper.make_tensor("counts", kinds.INT64, [3], [-1, 0, 1 << 40]),
            helper.make_tensor("nibbles", kinds.INT4, [4096], bytes(range(256)) * 8, raw=True),
            helper.make_tensor("words", kinds.STRING, [1], [b"a\0b"]),
        ]
    )
    graph.node.append(node("Constant", [], ["c"], value=numpy_helper.from_array(normal(500))))
    model.functions.append(helper.make_function("f", "F", [], ["c"], graph.node[-1:], []))
    helper.set_model_props(model, {"author": "é"})
    inner = graph.node[0].attribute[0].g
    for message in model, graph, graph.node[0], graph.initializer[0], inner, inner.node[0]:
        message.MergeFromString(UNKNOWN)
    given = model.SerializeToString()
    assert given.count(UNKNOWN) == 6
    assert onnx.load_from_string(server.blob(given, scheme="keep")).SerializeToString() == given

    result = onnx.load_from_string(server.blob(given, exclude="inner*"))
    assert result.graph.node[0].attribute[0].g == inner and result.graph.node[1] == graph.node[1]
    assert result.functions == model.functions
    assert result.graph.initializer[:5] == graph.initializer[1:]
    assert result.SerializeToString().count(UNKNOWN) == 5  # One was on the weight.


@pytest.mark.parametrize("kind", ["FLOAT", "FLOAT16"])
def test_values_in_a_list_give_the_same_result_as_raw_ones(server, kind):
    model, _ = linear(dtype={"FLOAT": "f4", "FLOAT16": "f2"}[kind])
    expected = server.blob(model.SerializeToString(), scheme="int4", group_size=32)
    w = numpy_helper.to_array(stored := model.graph.initializer[0])
    stored.CopyFrom(helper.make_tensor("w", getattr(onnx.TensorProto, kind), w.shape, w))
    assert not stored.raw_data
    assert server.blob(model.SerializeToString(), scheme="int4", group_size=32) == expected


def test_its_tensors_can_go_into_another_format(server):
    stored = arrays_of(BYTES)
    assert server.blob(BYTES, format="safetensors") == server.blob(pack(stored))


@pytest.mark.parametrize("location", ["m.onnx.data", "m.onnx_data", "weights.bin", "data/all"])
def test_external_data_gives_the_same_result_however_it_comes(server, root, tmp_path, location):
    expected = arrays_of(server.blob(BYTES))
    folder = root / tmp_path.name
    files = saved_apart(onnx.load_from_string(BYTES), folder, location)
    (folder / "config.json").write_text("{}")
    replies = [
        server.send_files(files, response="blob"),
        server.send_files(dict(reversed(files.items())), response="blob"),
        server.send(tar({f"top/{name}": x for name, x in files.items()}), response="blob"),
        server.post("/quantize", json={"source": f"file://{folder}/m.onnx", "response": "blob"}),
        server.post("/quantize", json={"source": f"file://{folder}", "response": "blob"}),
    ]
    for reply in replies:
        np.testing.assert_equal(arrays_of(ok(reply).content), expected)


def test_the_hub_and_the_client_bring_the_data_along(start, remote, tmp_path):
    files = saved_apart(onnx.load_from_string(BYTES), tmp_path / "in", "m.onnx_data")
    put_on_hub(remote, "a/b", {f"onnx/{name}": x for name, x in files.items()})
    with connect(start(env={"HF_ENDPOINT": remote.url}).url) as client:
        for source in "hf://a/b/onnx/m.onnx", tmp_path / "in/m.onnx", tmp_path / "in":
            assert error_of(bytes(client.quantize(source).read()), MODEL, FEED) < 0.02


def test_a_folder_takes_onnx_only_if_it_has_no_other_weights(server):
    other = pack({"v": normal(4, 4)})
    for name in "model.safetensors", "odd-name":
        job = server.job(tar({"config.json": b"{}", "model.onnx": BYTES, name: other}))
        assert [tensor["name"] for tensor in job["tensors"]] == ["v"]
    two = {"config.json": b"{}", "encoder.onnx": BYTES, "decoder.onnx": BYTES}
    refused(server.send(tar(two)), 422, "unsupported_model", "encoder.onnx", "name one file")
    refused(
        server.send_files({"a.onnx": BYTES, "b.onnx": BYTES}), 422, "unsupported_model", "second"
    )
    refused(server.send_files({"a.onnx": BYTES, "b": other}), 422, "unsupported_model", "'v'")


@pytest.mark.parametrize("path", ["../secret", "a/../../secret", "..\\secret", "{root}/secret", ""])
def test_external_data_cannot_lie_outside_the_models_folder(server, root, tmp_path, path):
    folder = root / tmp_path.name
    files = {"m.onnx": with_entries(location=path.format(root=folder))}
    write_folder(folder, {"secret": bytes(96 * 40 * 4), "model/m.onnx": files["m.onnx"]})
    for reply in (
        server.post("/quantize", json={"source": f"file://{folder}/model/m.onnx"}),
        server.send_files(files | {"secret": bytes(96 * 40 * 4)}),
        server.send(files["m.onnx"]),
    ):
        refused(reply, 400, "malformed_file", "inside the model's folder")


@pytest.mark.parametrize(
    "entries, words",
    [
        ({"location": "other"}, "'other', which is missing"),
        ({"location": "data", "offset": "8"}, "cut short"),
        ({"location": "data", "offset": "9" * 30}, "cut short"),
        ({"location": "data", "offset": "-1"}, "offset of its external data is '-1'"),
        ({"location": "data", "length": "16"}, "needs 15360 bytes, and it has 16"),
    ],
)
def test_external_data_that_does_not_fit_is_refused(server, entries, words):
    reply = server.send_files({"m.onnx": with_entries(**entries), "data": bytes(96 * 40 * 4)})
    refused(reply, 400, "malformed_file", "'w'", words)


def test_a_model_that_is_cut_anywhere_is_refused(server):
    for length in [*range(3, 120, 7), *range(len(BYTES) - 120, len(BYTES))]:
        assert server.send(BYTES[:length]).json()["code"] in ("malformed_file", "unsupported_model")


def nested(depth):
    graph = b""
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    return b"\x08\x08" + field(7, graph)


@pytest.mark.parametrize(
    "body, words",
    [
        (nested(5000), "nested too deeply"),
        (BYTES + field(7, b""), "in several pieces"),
        (BYTES.replace(b"product", b"pro\0uct"), "zero byte"),
        (b"\x08\x08" + field(7, field(5, b"\x8a\xc7\xff\xff\x0f\x00")), "damaged"),
    ],
    ids=range(4),
)
def test_a_graph_that_protobuf_c_would_mishandle_is_refused(server, body, words):
    refused(server.send(body), 400, "malformed_file", words)


def test_a_result_can_have_external_data(server, tmp_path):
    model, feed = branching(rows=128)
    job = server.job(model.SerializeToString(), external_data=True, data_file="w.bin")
    write_folder(tmp_path, files := untar(server.result(job)))
    assert (
        list(files) == ["model.onnx", "w.bin"]
        and len(files["model.onnx"]) < len(files["w.bin"]) / 2
    )
    whole = server.blob(model.SerializeToString())
    for flag in True, False:
        each = feed | {"flag": np.array(flag)}
        assert np.array_equal(run(tmp_path / "model.onnx", each), run(whole, each))
    for name in "../w", "a/b", "model.onnx":
        reply = server.send(BYTES, external_data=True, data_file=name)
        refused(reply, 400, "invalid_option", "plain name")
    reply = server.send(normal(4, 4), external_data=True)
    refused(reply, 400, "invalid_option", "needs format=onnx")


def test_a_result_with_only_small_tensors_has_no_empty_data_file(server):
    small = linear(16, 16)[0].SerializeToString()
    assert server.blob(small, external_data=True) == server.blob(small)


def test_the_command_puts_the_data_beside_its_output(tmp_path):
    saved_apart(onnx.load_from_string(BYTES), tmp_path)
    for name, scheme in ("a b", "int8"), ("c", "int2"), ("c", "int8"):
        words = "-o", f"{name}.onnx", "--scheme", scheme, "--external-data"
        quantd("quantize", "m.onnx", *words, cwd=tmp_path)
    assert {"a%20b.onnx.data", "c.onnx.data"} < set(os.listdir(tmp_path))
    assert all(error_of(tmp_path / f"{name}.onnx", MODEL, FEED) < 0.02 for name in ("a b", "c"))


@pytest.mark.parametrize(
    "out, data", [("c.onnx", "m.onnx.data"), ("new.onnx", "c.onnx"), ("new.onnx", "new.onnx")]
)
def test_the_commands_data_replaces_no_other_file(tmp_path, monkeypatch, out, data):
    monkeypatch.chdir(tmp_path)
    saved_apart(onnx.load_from_string(BYTES), tmp_path)
    (tmp_path / "c.onnx").write_bytes(b"earlier")
    before = contents()
    done = quantd("quantize", "m.onnx", "-o", out, "--external-data", "--data-file", data, status=2)
    assert "--data-file" in done.stderr and contents() == before
