import json
import struct

import numpy as np
import pytest
import safetensors.numpy

from harness import files
from harness.files import framed, npy, weights
from harness.server import ok, refused
from support import archives

X = weights(6, 5, 40)


@pytest.mark.parametrize(
    "body",
    [
        npy(np.asfortranarray(X)),
        npy(X.astype(">f4")),
        npy(np.asfortranarray(X.astype(">f4"))),
        npy(X, version=(2, 0)),
        npy(X, version=(3, 0)),
        npy(X).replace(b"(6, 5, 40), }   ", b"(6L, 5L, 40L), }"),
        files.pack({"tensor": X}),
        safetensors.numpy.save({"tensor": X}),
        json.dumps(X.tolist()).encode(),
        b"\xef\xbb\xbf\r\n" + json.dumps({"data": X.tolist()}, indent=1).encode(),
        json.dumps({"data": X.ravel().tolist(), "shape": X.shape}).encode(),
        json.dumps({"tensors": {"tensor": X.tolist()}}).encode(),
    ],
    ids=range(12),
)
def test_every_way_to_save_a_tensor_gives_the_same_result(server, body):
    assert server.blob(body) == server.blob(X)


@pytest.mark.parametrize("dtype", [">f2", ">f8", "<f4"])
def test_a_large_fortran_file_on_disk_gives_the_same_result(server, root, dtype):
    x = weights(700, 3, 300).astype(dtype)
    np.save(root / "fortran.npy", np.asfortranarray(x))
    plain = np.ascontiguousarray(x, x.dtype.newbyteorder("<"))
    for scheme in "int4", "keep":
        by_reference = server.blob(b"", source=f"file://{root}/fortran.npy", scheme=scheme)
        assert by_reference == server.blob(plain, scheme=scheme)


@pytest.mark.parametrize("dtype", files.FLOATS)
@pytest.mark.parametrize("shape", ["6,5,40", "(6, 5, 40)", "[6,5,40]", "6x5x40"])
def test_raw_values_give_the_codes_of_their_f32_copy(server, dtype, shape):
    x = (X * 50).astype(files.FLOATS[dtype])
    raw = server.blob(x.tobytes(), dtype=dtype.upper(), shape=shape, format="raw")
    assert raw == files.unpack(server.blob(x.astype("f4")))["tensor.qdata"].tobytes()


@pytest.mark.parametrize("start", [b"{", b"[", b"\x93NUMPY"])
def test_raw_values_may_begin_like_another_format(server, start):
    x = np.frombuffer(start.ljust(8, b"<") + b"<" * 8, "f2")
    assert server.blob(x.tobytes(), dtype="float16", shape=8) == server.blob(x)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_a_lone_integer_tensor_is_quantized(server, dtype):
    x = (np.arange(40) - 20 * (dtype[0] == "i")).astype(dtype)
    assert server.blob(x, format="raw") == server.blob(x.astype("f4"), format="raw")


CHECKPOINT = {
    "flag": np.array([True, False, True]),
    "layer.weight": weights(8, 128),
    "layer.bias": np.array([np.nan, np.inf, 1], "f4"),
    "experts": weights(3, 4, 128).astype(files.FLOATS["bf16"]),
    "conv": weights(4, 3, 3, 3).astype("f2"),
    "step": np.array(7),
    "scalar": np.array(0.5),
    "empty": np.zeros((0, 4), "f4"),
    "ids": np.arange(6).reshape(2, 3),
    'odd "name"\n</script>\u00e9': weights(2, 128),
}


def test_a_checkpoint_keeps_what_is_not_a_weight_bit_for_bit(server):
    job = server.job(files.pack(CHECKPOINT, {"format": "pt", "note": "\u00e9"}))
    blob = server.result(job)
    entries, header = files.unpack(blob), files.header_of(blob)
    assert [tensor["name"] for tensor in job["tensors"]] == list(CHECKPOINT)
    for tensor in job["tensors"]:
        name, x = tensor["name"], CHECKPOINT[tensor["name"]]
        assert tensor["shape"] == list(x.shape)
        assert server.get(tensor["url"]).json() == tensor
        if name in ("flag", "layer.bias", "step", "scalar", "empty", "ids"):
            assert tensor["scheme"] == "keep"
            assert (entries[name].dtype, entries[name].tobytes()) == (x.dtype, x.tobytes())
        else:
            assert entries[f"{name}.qdata"].shape == x.shape
    for name, entry in entries.items():
        assert header[name]["data_offsets"][0] % entry.itemsize == 0
    metadata = header["__metadata__"]
    assert (metadata["format"], metadata["note"]) == ("pt", "\u00e9")
    assert json.loads(metadata["quantd"])["format_version"] == 1
    assert job["size_bytes"] == sum(entry.nbytes for entry in entries.values())
    assert job["original_bytes"] == sum(x.nbytes for x in CHECKPOINT.values())
    assert job["compression_ratio"] == pytest.approx(4 * job["numel"] / job["size_bytes"])
    assert job["result"]["bytes"] == len(blob)


def test_rules_exclude_and_min_dims_choose_each_tensors_scheme(server):
    names = ["a.mlp.w", "a.attn.w", "b.mlp.w", "lm_head.w"]
    tensors = {name: weights(4, 128) for name in names} | {"a.mlp.b": weights(128)}
    rules = [
        {"match": "*.mlp.*", "scheme": "int4", "group_size": 64},
        {"match": "a.*", "axis": 1},
        {"match": "lm_head.*", "scheme": "keep"},
        {"match": "typo.*", "scheme": "int2"},
    ]

    def chosen(**options):
        job = server.job(tensors, scheme="int6", group_size=32, rules=rules, **options)
        assert "typo.*" in job["warnings"][-1]["detail"]
        return [(tensor["scheme"], tensor.get("scales_shape")) for tensor in job["tensors"]]

    kept, four = ("keep", None), ("int4", [4, 2])
    assert chosen() == [four, ("int6", [128]), four, kept, kept]
    assert chosen(exclude="b.*, *attn*", min_dims=1) == [four, kept, kept, kept, ("int4", [1, 2])]
    refused(server.send(tensors, exclude=["x*"], strict=True), 422, "unmatched_pattern", "x*")


def test_a_dry_run_gives_the_exact_sizes_and_stores_nothing(server):
    with server.storing_nothing():
        planned = server.job(CHECKPOINT, scheme="uint3", dry_run=True)
    assert "result" not in planned
    real = server.job(CHECKPOINT, scheme="uint3")
    for plan, run in zip(planned["tensors"], real["tensors"], strict=True):
        assert (plan["scheme"], plan["size_bytes"]) == (run["scheme"], run["size_bytes"])
        assert plan["scales"] is None
    refused(server.send(CHECKPOINT, axis=3, dry_run=True), 422, "dimension_mismatch")


def test_several_files_make_one_checkpoint(server):
    a, b = weights(4, 8), weights(4, 8, seed=1)
    parts = [("file", ("a.npy", npy(a))), ("file", ("shard", files.pack({"b": b})))]
    assert ok(server.post("/quantize?response=blob", files=parts)).content == server.blob(
        {"a": a, "b": b}
    )
    refused(server.post("/quantize", files=parts[:1] * 2), 400, "malformed_file", "two tensors")


@pytest.mark.parametrize(
    "whole",
    [
        npy(X),
        files.pack({"w": X}),
        archives.npz({"w": X}),
        archives.checkpoint(archives.tensor((1200,), (1,)), X),
    ],
    ids=["npy", "safetensors", "npz", "pytorch"],
)
def test_a_truncated_file_among_several_is_named_before_any_work(server, whole):
    parts = [("file", ("good.npy", npy(X))), ("file", ("second", whole[:-100]))]
    response = server.post("/quantize?dry_run=true", files=parts)
    refused(response, 400, "malformed_file", "file 'second'", "cut short")


def entry(shape, begin, end, dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


BAD_FILES = [
    (b"", 422, "empty_input", "no input"),
    (b"1,2,3\n4,5,6\n", 415, "unknown_format", "dtype"),
    (b"version https://git-lfs.github.com/spec/v1\n", 415, "unknown_format", "LFS"),
    (b"<!DOCTYPE html>", 415, "unknown_format", "web page"),
    (npy(X)[:-1], 400, "malformed_file", "cut short"),
    (npy(X)[:20], 400, "malformed_file", "cut short"),
    (npy(X) * 2, 400, "malformed_file", "follow"),
    (npy(X).replace(b"shape", b"shapo"), 400, "malformed_file", "shape"),
    (npy(np.array([{}])), 422, "unsupported_dtype", "objects"),
    (npy(np.zeros(2, "f4,f4")), 422, "unsupported_dtype", "structured"),
    (npy(X.astype(files.FLOATS["bf16"])), 422, "unsupported_dtype", "bf16"),
    (npy(np.zeros(2, bool)), 422, "unsupported_dtype", "bool"),
    (npy(np.zeros((3, 0))), 422, "empty_input", "no values"),
    (npy(np.zeros([1] * 17)), 413, "too_large", "16"),
    (files.pack({"w": X})[:-4], 400, "malformed_file", "'w'"),
    (files.pack({"w": X})[:30], 400, "malformed_file", "cut short"),
    (files.pack({"w": X}) + b"x", 400, "malformed_file", "follow"),
    (struct.pack("<Q", 3) + b"{x}", 400, "malformed_file", "not JSON"),
    (framed({}), 422, "empty_input", "no tensors"),
    (framed({"w": entry([2], 0, 4)}, bytes(4)), 400, "malformed_file", "needs 8"),
    (framed({"w": entry([1], 4, 8)}, bytes(8)), 400, "malformed_file", "begins at 4"),
    (
        framed({"v": entry([2], 0, 8), "w": entry([1], 4, 8)}, bytes(8)),
        400,
        "malformed_file",
        "'w'",
    ),
    (framed({"w": entry([-1], 0, 4)}, bytes(4)), 400, "malformed_file", "shape"),
    (framed({"w": entry([2**40, 2**40], 0, 0)}), 413, "too_large", "2^48"),
    (framed({"w": entry([2], 0, 1, "F4")}, bytes(1)), 422, "unsupported_dtype", "F4"),
    (framed({"w": 1}), 400, "malformed_file", "'w'"),
    (files.pack({"w": X}, {"a": 1}), 400, "malformed_file", "string"),
    (files.pack({"w": X, "w.scales": X[0, 0]}), 422, "unsupported_model", "w.scales"),
    (b'{"data": [1, 2', 400, "invalid_json", "line 1"),
    (b'{"data": [1, NaN]}', 400, "invalid_json", "NaN"),
    (b'{"data": [1, "2"]}', 400, "invalid_json", "index 1"),
    (b'{"data": [[1, 2], [3]]}', 422, "dimension_mismatch", "ragged"),
    (b'{"data": [1, 2], "shape": [3]}', 422, "dimension_mismatch", "3"),
    (b'{"data": [1e39]}', 422, "out_of_range", "f32"),
    (b'{"data": []}', 422, "empty_input", "no values"),
    (b'{"scheme": "int4"}', 422, "empty_input", "no input"),
]


@pytest.mark.parametrize("body, status, code, word", BAD_FILES, ids=range(len(BAD_FILES)))
def test_a_bad_file_is_refused_by_cause_and_leaves_nothing(server, body, status, code, word):
    with server.storing_nothing():
        refused(server.send(body), status, code, word)


def test_raw_values_need_a_dtype_and_a_shape_that_fit(server):
    refused(server.send(bytes(16), dtype="f32", shape="5"), 422, "dimension_mismatch", "20", "16")
    refused(server.send(bytes(16), dtype="f32"), 400, "invalid_option", "shape")
    refused(server.send(CHECKPOINT, format="raw"), 400, "invalid_option", "one tensor")


@pytest.mark.parametrize(
    "request_options, rule, meaning",
    [
        ({"axis": 1}, {"granularity": "channel"}, {"axis": 1}),
        ({"group_size": 4}, {"granularity": "group"}, {"group_size": 4}),
        ({"group_size": 4}, {"granularity": "tensor"}, {"granularity": "tensor"}),
        ({"method": "sigma", "sigma": 1}, {"method": "sigma"}, {"method": "sigma", "sigma": 1}),
        ({"method": "sigma", "sigma": 1}, {"method": "mse"}, {"method": "mse"}),
        (
            {"scheme": "ternary", "threshold": 1},
            {"method": "mse"},
            {"scheme": "ternary", "method": "mse"},
        ),
        ({"scales": [1] * 6}, {"method": "minmax"}, {}),
    ],
)
def test_a_rule_without_a_scheme_amends_the_request(server, request_options, rule, meaning):
    assert server.blob(X, rules=[{"match": "*"} | rule], **request_options) == server.blob(
        X, **meaning
    )


def test_a_rule_that_min_dims_leaves_nothing_to_do_is_a_warning(server):
    rule = {"match": "b", "scheme": "f16"}
    tensors = {"w": X, "b": X[0, 0]}
    assert "min_dims" in server.job(tensors, rules=[rule])["warnings"][0]["detail"]
    job = server.job(tensors, rules=[rule | {"min_dims": 1}])
    assert (job["tensors"][1]["scheme"], job["warnings"]) == ("f16", [])
