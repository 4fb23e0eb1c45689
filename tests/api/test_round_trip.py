"""Properties of every row of the scheme table, and /dequantize."""

import io
import json

import numpy as np
import pytest

from harness import files
from harness.files import FLOATS, weights
from harness.server import refused
from support import reference


@pytest.fixture(scope="module")
def table(server):
    return [row for row in server.get("/schemes").json()["schemes"] if row["name"] != "keep"]


def draw_options(random, row, shape):
    options = {"scheme": row["name"]}
    if "granularity" in row["options"]:
        axis = {"axis": int(random.integers(len(shape)))} if shape else {}
        group = {"group_size": int(random.choice([3, 32, 100]))}
        options |= [{"granularity": "tensor"}, axis, group][random.integers(3)]
    methods = [name for name in row["methods"] if name not in ("entropy", "moving_average")]
    if methods and np.prod(shape) < 50_000:
        options["method"] = str(random.choice(methods))
    if "symmetric" in row["options"] and row["bits"] > 1:
        options["symmetric"] = bool(random.integers(2))
    if "storage" in row["options"]:
        options["storage"] = str(random.choice(["dense", "sparse", "auto"]))
    return options


def check_round_trip(server, tensors, **options):
    """Each tensor has the name of its scheme."""
    job = server.job(tensors, **options)
    blob = server.result(job)
    entries = files.unpack(blob)
    wide = files.unpack(server.blob(blob, "/dequantize", to="f32"))
    back = files.unpack(server.blob(b"", "/dequantize", source=f"job://{job['id']}"))
    assert [(t["name"], t["scheme"]) for t in job["tensors"]] == [(name, name) for name in tensors]
    for tensor, (name, x) in zip(job["tensors"], tensors.items(), strict=True):
        stored = [entry for key, entry in entries.items() if key.split(".")[0] == name]
        assert tensor["size_bytes"] == sum(entry.nbytes for entry in stored), tensor
        reference.assert_stats(tensor["stats"], x, wide[name])
        assert (back[name].shape, back[name].dtype) == (x.shape, x.dtype), tensor
        assert back[name].tobytes() == wide[name].astype(x.dtype).tobytes(), tensor
    server.delete(f"/jobs/{job['id']}")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "shape", [(), (1,), (77,), (5, 64), (3, 4, 100), (6, 2, 3, 3), (2, 66_001)]
)
def test_every_scheme_comes_back_as_it_reported(server, table, shape, dtype):
    random = np.random.default_rng([*shape, list(FLOATS).index(dtype)])
    drawn = {}
    for row in table:
        x = np.asarray(random.standard_t(5, shape).clip(-400, 400).astype(FLOATS[dtype]))
        drawn[row["name"]] = x, draw_options(random, row, shape)
    rules = [{"match": name} | options for name, (_, options) in drawn.items()]
    tensors = {name: x for name, (x, _) in drawn.items()}
    check_round_trip(server, tensors, rules=rules, min_dims=0)
    if dtype == "f32":  # A lone tensor takes the request's own options, whatever its rank.
        for name, (x, options) in drawn.items():
            check_round_trip(server, {name: x}, **options)


def test_every_scheme_names_a_value_that_is_not_finite(server, table):
    for row in table:
        for index, bad in [(0, np.nan), (700, -np.inf), (1030, -np.nan), (2999, np.inf)]:
            x = np.abs(weights(3, 1000)) * (-1) ** index
            x.flat[index] = bad
            refused(server.send(x, scheme=row["name"]), 422, "nonfinite_value", f"index {index} ")


def test_every_scheme_decodes_zeros_to_zeros(server, table):
    x = weights(3, 256)
    x[1] = 0
    for row in table:
        job = server.job(x, scheme=row["name"])
        assert None not in (job["tensors"][0]["scales"] or [])
        assert not files.unpack(server.blob(server.result(job), "/dequantize"))["tensor"][1].any()


@pytest.mark.parametrize("size", [1e-38, 3.3e38])
def test_extreme_values_decode_to_finite_ones_or_are_refused(server, table, size):
    x = (np.random.default_rng(0).uniform(-1, 1, (3, 256)) * size).astype("f4")
    for row in table:
        for method in [
            {"method": name} for name in row["methods"] if name in ("minmax", "mse", "sigma")
        ] or [{}]:
            reply = server.send(x, scheme=row["name"], response="blob", **method)
            has_halves = row["granularity"] == "block" and row["name"] != "mxfp4"
            if size > 1 and (has_halves or row["name"] == "f16"):
                refused(reply, 422, "out_of_range")
            else:
                assert np.isfinite(
                    files.unpack(server.blob(reply.content, "/dequantize"))["tensor"]
                ).all()


def test_decoding_saturates_at_the_targets_largest_value(server):
    blob = server.blob(np.array([-65504, 65504], "f2"), scales=700)
    assert files.unpack(server.blob(blob, "/dequantize"))["tensor"].tolist() == [-65504, 65504]
    blob = server.blob(np.array([-128, 5, 127], "i1"), scheme="int4", scales=19)
    back = files.unpack(server.blob(blob, "/dequantize"))["tensor"]
    np.testing.assert_array_equal(back, np.array([-128, 0, 127], "i1"), strict=True)


def test_a_result_alone_decodes_on_another_server_to_each_format(server, start):
    x, other = weights(5, 3, 64).astype("f2"), start()
    job = server.job(x, scheme="uint6", axis=1)
    blob = server.result(job)
    expected = reference.decode_entries(files.unpack(blob), job["tensors"][0]).astype("f2")
    np.testing.assert_array_equal(
        np.load(io.BytesIO(other.blob(blob, "/dequantize", format="npy"))), expected, strict=True
    )
    assert other.blob(blob, "/dequantize", format="raw") == expected.tobytes()
    done = other.finished(other.job(blob, "/dequantize", async_=True))
    assert done["operation"] == "dequantize" and other.result(done) == server.blob(
        blob, "/dequantize"
    )


def test_a_checkpoint_comes_back_with_what_was_kept(server):
    tensors = {"w": weights(4, 64), "mask": np.array([-np.inf, 0, 1e9], "f4"), "step": np.array(7)}
    blob = server.blob(files.pack(tensors, {"format": "pt"}), scheme="q5_1")
    back = server.blob(blob, "/dequantize")
    assert files.header_of(back)["__metadata__"] == {"format": "pt"}
    assert files.unpack(back)["mask"].tobytes() == tensors["mask"].tobytes()
    halves = files.unpack(server.blob(blob, "/dequantize", to="float16"))
    assert halves["mask"].tolist() == [-np.inf, 0, 65504] and halves["step"].dtype == "i8"
    refused(server.send(blob, "/dequantize", format="npy"), 400, "invalid_option", "one tensor")


def test_what_cannot_be_decoded_is_refused_by_cause(server):
    x = weights(4, 64)
    refused(server.send({"w": x}, "/dequantize"), 415, "unknown_format", "not a quantd result")
    refused(server.send(b"", "/dequantize", scheme="int8"), 400, "invalid_option", "scheme")
    halves = server.blob(x.astype(FLOATS["bf16"]))
    refused(server.send(halves, "/dequantize", format="npy"), 422, "unsupported_dtype", "to=f32")

    blob = server.blob(x, scheme="ternary", storage="sparse")
    entries, metadata = files.unpack(blob), files.header_of(blob)["__metadata__"]

    def send(changed_entries=None, version=1, **changes):
        described = json.loads(metadata["quantd"]) | {"format_version": version}
        described["tensors"]["tensor"] |= changes
        body = files.pack(entries | (changed_entries or {}), {"quantd": json.dumps(described)})
        return server.send(body, "/dequantize")

    assert send().is_success
    refused(send(version=2), 415, "unknown_format", "format_version 2")
    for changes in (
        {"scheme": "int99"},
        {"shape": [5, 64]},
        {"group_size": 0},
        {"dtype": "bool"},
        {"storage": "dense"},
    ):
        refused(send(**changes), 400, "malformed_file")
    for name in "tensor.qdata", "tensor.row_offsets":
        for damaged in entries[name][::-1], entries[name] + 200:
            refused(send({name: damaged}), 400, "malformed_file", "sparse")


@pytest.mark.parametrize("to", ["f32", "f16"])
def test_a_kept_f64_saturates_on_the_way_to_a_narrower_dtype(server, to):
    blob = server.blob({"w": weights(2, 8), "d": np.array([-1e300, np.inf, 0.5])})
    back = files.unpack(server.blob(blob, "/dequantize", to=to))["d"]
    assert back.tolist() == [np.finfo(FLOATS[to]).min, np.inf, 0.5]


def test_what_could_not_be_decoded_later_is_refused_at_once(server):
    for storage in "sparse", "auto":
        reply = server.send(weights(3, 8), scheme="ternary", storage=storage, format="raw")
        refused(reply, 400, "invalid_option", "storage")
    refused(server.send(b'{"tensors": {"__metadata__": [1]}}'), 422, "unsupported_model")
