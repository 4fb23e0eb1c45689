"""Ternary, binary, the floats, and what ggml's blocks do at their limits."""

import numpy as np
import pytest

from harness import files
from harness.files import FLOATS, weights
from harness.server import refused, warnings_of
from support import reference

BLOCKS = ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1"]
GRIDS = [
    {"granularity": "tensor"},
    {"granularity": "channel", "axis": 0},
    {"granularity": "channel", "axis": 1},
    {"granularity": "group", "group_size": 64},
    {"granularity": "group", "group_size": 20},
]
SHAPES = [(5, 7), (33, 100), (64, 1024), (2, 140_000)]


def decoded(server, blob):
    return files.unpack(server.blob(blob, "/dequantize", to="f32"))["tensor"]


def absmean(entries, x, grid):
    """Each value's stored scale, once it is seen to be the mean magnitude."""
    units, scales = reference.units_of(x.shape, **grid), entries["tensor.scales"].ravel()
    means = np.bincount(units.ravel(), np.abs(x).ravel()) / np.bincount(units.ravel())
    np.testing.assert_allclose(scales, means, rtol=4e-7)
    return scales[units]


def plane(bits):
    padded = np.pad(bits, [(0, 0), (0, -bits.shape[1] % 32)])
    return np.packbits(padded, axis=1, bitorder="little").view("<u4")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("threshold", [0, 0.5, 1])
def test_ternary_is_absmean_in_both_storages(server, shape, grid, threshold):
    x = weights(*shape)
    x[0], x[1, ::3] = 0, 0
    options = {"scheme": "ternary", "threshold": threshold, **grid}
    dense, sparse = (server.blob(x, storage=storage, **options) for storage in ("dense", "sparse"))
    scales = absmean(files.unpack(dense), x, grid)
    trits = np.sign(x) * (np.abs(x) >= np.float32(threshold) * scales)
    planes = np.stack([plane(trits > 0), plane(trits < 0)])
    np.testing.assert_array_equal(files.unpack(dense)["tensor.qdata"], planes, strict=True)

    entries, (rows, cols) = files.unpack(sparse), np.nonzero(trits)
    np.testing.assert_array_equal(entries["tensor.qdata"], 2 * cols + (trits[rows, cols] < 0))
    np.testing.assert_array_equal(
        entries["tensor.row_offsets"], np.searchsorted(rows, np.arange(len(x) + 1))
    )
    for blob in dense, sparse:
        np.testing.assert_array_equal(decoded(server, blob), trits * scales)


def test_a_magnitude_at_the_threshold_keeps_its_sign(server):
    x = np.tile(np.array([1, -1, 3, -3], "f4"), (1, 16))
    np.testing.assert_array_equal(decoded(server, server.blob(x, scheme="ternary")), 2 * np.sign(x))


def test_auto_storage_takes_the_fewer_bytes_tensor_by_tensor(server):
    tensors = {
        "full": weights(64, 512),
        "thin": weights(64, 512) * (weights(64, 512, seed=1) > 0.05),
        "none": np.zeros((4, 64), "f4"),
    }
    jobs = {
        way: server.job(tensors, scheme="ternary", storage=way)["tensors"]
        for way in ("dense", "sparse", "auto")
    }
    assert [tensor["storage"] for tensor in jobs["auto"]] == ["dense", "sparse", "sparse"]
    planned = server.job(tensors, scheme="ternary", storage="auto", dry_run=True)["tensors"]
    for dense, sparse, auto, plan in zip(*jobs.values(), planned, strict=True):
        assert (
            plan["size_bytes"]
            == auto["size_bytes"]
            == min(dense["size_bytes"], sparse["size_bytes"])
        )
    assert jobs["auto"][0]["compression_ratio"] == pytest.approx(12.8)
    assert jobs["auto"][1]["stats"]["sparsity"] > 0.9


@pytest.mark.parametrize("grid", [GRIDS[0], GRIDS[1], GRIDS[3]])
def test_ternary_with_mse_is_within_a_percent_of_the_exact_optimum(server, grid):
    x = weights(32, 512)
    units = reference.units_of(x.shape, **grid)
    sizes = -np.sort(-np.abs(x.astype("f8")).reshape(units.max() + 1, -1))
    gains = np.cumsum(sizes, axis=1) ** 2 / np.arange(1, sizes.shape[1] + 1)
    least = np.sum(sizes**2) - gains.max(axis=1).sum()
    rmse = server.job(x, scheme="ternary", method="mse", **grid)["tensors"][0]["stats"]["rmse"]
    assert 0.99999 < rmse**2 * x.size / least < 1.01


def test_ordinary_weights_as_ternary_work_with_a_warning(server):
    x = np.random.default_rng(0).normal(size=(64, 256))
    assert warnings_of(server.job(x, scheme="ternary")) == ["high_error"]
    assert warnings_of(server.job(np.sign(x), scheme="ternary")) == []
    with server.storing_nothing():
        refused(server.send(x, scheme="ternary", strict=True), 422, "high_error", "dB")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("grid", GRIDS)
def test_binary_is_the_sign_times_the_mean_magnitude(server, shape, grid):
    x = weights(*shape)
    x[0, :2] = 0.0, -0.0
    blob = server.blob(x, scheme="binary", **grid)
    entries = files.unpack(blob)
    np.testing.assert_array_equal(entries["tensor.qdata"], reference.pack_bits(1 * (x >= 0), 1))
    np.testing.assert_array_equal(
        decoded(server, blob), np.where(x >= 0, 1, -1) * absmean(entries, x, grid)
    )


def floats_below(limit):
    """Random bit patterns, and every tie of the narrow types."""
    bits = np.random.default_rng(0).integers(0, 1 << 32, 200_000, "u4")
    x = np.concatenate([bits, np.arange(1 << 20, dtype="u4") << 12]).view("f4")
    return x[np.abs(np.nan_to_num(x, nan=np.inf, posinf=np.inf, neginf=np.inf)) < limit]


@pytest.mark.parametrize("scheme, limit", [("f32", np.inf), ("f16", 65520), ("bf16", 3.3961775e38)])
def test_casts_equal_ml_dtypes(isa_servers, scheme, limit):
    x = floats_below(np.float32(limit))
    for server in isa_servers:
        assert server.blob(x, scheme=scheme, format="raw") == x.astype(FLOATS[scheme]).tobytes()


@pytest.mark.parametrize("kind, largest", [("e4m3", 448), ("e5m2", 57344)])
def test_fp8_equals_ml_dtypes(isa_servers, kind, largest):
    dtype, scheme = FLOATS[f"f8_{kind}"], f"fp8_{kind}"
    x, w = floats_below(np.inf), weights(7, 333)
    scales = np.abs(w).max(axis=1, keepdims=True) / np.float32(largest)
    codes = np.clip(w / scales, -largest, largest).astype(dtype)
    for server in isa_servers:
        raw = server.blob(x, scheme=scheme, scales=1, format="raw")
        assert raw == np.clip(x, -largest, largest).astype(dtype).tobytes()
        blob = server.blob(w, scheme=scheme)
        assert files.unpack(blob)["tensor.qdata"].tobytes() == codes.tobytes()
        np.testing.assert_array_equal(decoded(server, blob), codes.astype("f4") * scales)


@pytest.mark.parametrize(
    "scheme, value",
    [
        ("q8_0", 2**24),
        ("q4_0", 2**20),
        ("q4_1", -(2**17)),
        ("q5_1", 3e38),
        ("f16", 65520),
        ("bf16", -3.4e38),
    ],
)
def test_a_value_that_overflows_the_scheme_is_out_of_range(server, scheme, value):
    x = weights(4, 640)
    x[2, 5] = value
    refused(server.send(x, scheme=scheme), 422, "out_of_range", "index 1285", scheme)


@pytest.mark.parametrize("scheme", BLOCKS)
def test_a_scale_that_underflows_is_a_warning_but_zeros_are_not(server, scheme):
    x = weights(4, 64)
    x[0], x[1, :32] = 0, 0.5
    assert warnings_of(server.job(x, scheme=scheme)) == []
    x[2, 32:] = np.tile([1, -1], 16) * (1e-6 if scheme == "q8_0" else 1e-7)
    assert warnings_of(server.job(x, scheme=scheme)) == ["scale_underflow"]


@pytest.mark.parametrize("scheme", BLOCKS)
def test_a_short_last_block_is_padded_with_zeros(server, scheme):
    x = weights(9, 1100)
    padded = np.pad(x, [(0, 0), (0, 20)])
    assert server.blob(x, scheme=scheme, format="raw") == server.blob(
        padded, scheme=scheme, format="raw"
    )


@pytest.mark.parametrize("scheme", BLOCKS)
@pytest.mark.parametrize("cols", [2, 5, 32])
def test_mse_lowers_the_error_of_blocks_and_raises_that_of_none(server, scheme, cols):
    x = weights(500, cols)
    x[:100] = np.abs(x[:100]) + 1
    plain, searched = (
        np.sum(
            (decoded(server, server.blob(x, scheme=scheme, method=method)) - x.astype("f8")) ** 2,
            axis=1,
        )
        for method in ("minmax", "mse")
    )
    assert (searched <= plain * (1 + 1e-5)).all()
    assert searched[100:].sum() < 0.95 * plain[100:].sum()


@pytest.mark.parametrize("scheme, zero_point", [("q4_0", 8), ("q4_1", 0)])
def test_block_scales_in_the_json_decode_the_codes(server, scheme, zero_point):
    job = server.job(weights(3, 64), scheme=scheme)
    blob, [tensor] = server.result(job), job["tensors"]
    assert tensor["scales_shape"] == [3, 2] and tensor["zero_points"] == [zero_point] * 6
    nibbles = files.unpack(blob)["tensor.qdata"].reshape(6, -1)[:, -16:]
    codes = np.hstack([nibbles & 15, nibbles >> 4]).astype("f4")
    values = (codes - zero_point) * np.array([tensor["scales"]], "f4").T + np.array(
        [tensor.get("offsets", [0])], "f4"
    ).T
    np.testing.assert_array_equal(values.reshape(3, 64), decoded(server, blob))


@pytest.mark.parametrize(
    "options",
    [
        {"scheme": "q4_0", "group_size": 64},
        {"scheme": "q4_0", "method": "sigma"},
        {"scheme": "ternary", "symmetric": False},
        {"scheme": "ternary", "method": "mse", "threshold": 1},
        {"scheme": "f16", "method": "minmax"},
        {"scheme": "int12", "method": "entropy"},
        {"scheme": "int4", "method": "entropy"},
        {"scheme": "int8", "method": "moving_average"},
    ],
)
def test_an_option_that_the_scheme_does_not_use_is_refused(server, options):
    refused(server.send(weights(2, 64), **options), 400, "invalid_option", list(options)[-1])


@pytest.mark.parametrize("scheme", BLOCKS)
def test_a_result_that_bypasses_the_caches_has_the_same_bytes(isa_servers, scheme):
    x = np.tile(weights(30, 2080).astype("f2"), (130, 1))
    for server in isa_servers:
        assert server.blob(x, scheme=scheme, stats=False) == server.blob(x, scheme=scheme)
