import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import files
from harness.files import npy, weights
from harness.server import BACKEND, as_query, ok, refused, warnings_of
from support import reference

GRIDS = [
    {"granularity": "tensor"},
    {"granularity": "channel", "axis": 0},
    {"granularity": "channel", "axis": 1},
]


def by_unit(x, grid):
    units = reference.units_of(x.shape, **grid).ravel()
    return x.ravel()[np.argsort(units, kind="stable")].reshape(units.max() + 1, -1).astype("f8")


def quantized(server, x, **options):
    return server.job(x, **options)["tensors"][0]


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize(
    "grid, tolerance",
    [
        (GRIDS[0], 1e-3),
        (GRIDS[1], 1e-6),
        (GRIDS[2], 0.02),
        ({"granularity": "group", "group_size": 50}, 1e-6),
    ],
)
def test_percentiles_are_numpys_exactly_or_to_a_histograms_precision(
    server, grid, tolerance, symmetric
):
    x = weights(4000, 100) + np.float32(0.01)
    x[0, 0] = 100
    values = by_unit(x, grid)
    low, high = np.percentile(np.abs(values) if symmetric else values, [5, 95], axis=1)
    scales, _ = reference.fit(low, high, "int8", symmetric)
    found = quantized(server, x, method="percentile", percentile=95, symmetric=symmetric, **grid)
    np.testing.assert_allclose(found["scales"], scales, rtol=tolerance)


@pytest.mark.parametrize("grid", [*GRIDS, {"granularity": "group", "group_size": 50}])
@pytest.mark.parametrize("size", [1, 1e-25, 1e25])
def test_sigma_is_the_mean_and_deviations_within_the_extremes(server, grid, size):
    x = (weights(400, 500) + np.float32(0.01)) * np.float32(size)
    values = by_unit(x, grid)
    mean, spread = values.mean(axis=1), 2 * values.std(axis=1)
    scales, _ = reference.fit(
        np.maximum(mean - spread, values.min(axis=1)),
        np.minimum(mean + spread, values.max(axis=1)),
        "uint8",
        False,
    )
    found = quantized(server, x, scheme="uint8", method="sigma", sigma=2, **grid)
    np.testing.assert_allclose(found["scales"], scales, rtol=1e-5)


@pytest.mark.parametrize("scheme", ["uint1", "int2", "uint4", "int4", "int8", "uint8", "int16"])
@pytest.mark.parametrize(
    "grid", [*GRIDS, *({"granularity": "group", "group_size": size} for size in (32, 128))]
)
def test_mse_is_never_worse_than_minmax_in_any_unit(server, scheme, grid):
    x = weights(64, 512)
    x[:8], x[8:16], x[16] = np.rint(x[:8] * 100), np.abs(x[8:16]), 0
    errors = []
    for method in "minmax", "mse":
        job = server.job(x, scheme=scheme, method=method, **grid)
        decoded = reference.decode_entries(files.unpack(server.result(job)), job["tensors"][0])
        errors.append(np.sum(by_unit(x - decoded, grid) ** 2, axis=1))
    assert (errors[1] <= errors[0]).all()


@pytest.mark.parametrize("scheme", ["int3", "uint3", "int6", "uint8"])
@pytest.mark.parametrize("grid", GRIDS[:2])
def test_mse_does_as_well_as_a_grid_of_clippings(server, scheme, grid):
    x = weights(4, 4000) + np.float32(0.01)
    units, values = reference.units_of(x.shape, **grid), by_unit(x, grid)
    least, ratios = np.inf, np.linspace(0.1, 1, 19)
    for low, high in [(a, b) for a in ratios for b in ratios if a == b or scheme[0] == "u"]:
        fitted = reference.fit(
            low * values.min(axis=1), high * values.max(axis=1), scheme, scheme[0] == "i"
        )
        decoded = reference.decode(reference.encode(x, units, scheme, *fitted), units, *fitted)
        least = np.minimum(least, np.sum(by_unit(x - decoded, grid) ** 2, axis=1))
    rmse = quantized(server, x, scheme=scheme, method="mse", **grid)["stats"]["rmse"]
    assert rmse**2 * x.size < 1.02 * least.sum()


@pytest.mark.parametrize("scheme", ["int8", "uint8"])
@pytest.mark.parametrize("grid", GRIDS[:2])
def test_entropy_clips_outliers_and_leaves_even_values_alone(server, scheme, grid):
    def kept_share(x):
        plain, clipped = (
            quantized(server, x, scheme=scheme, method=method, **grid)["scales"]
            for method in ("minmax", "entropy")
        )
        return np.array(clipped) / plain

    random = np.random.default_rng(0)
    assert (kept_share(random.uniform(-1, 1, (2, 50_000))) > 0.95).all()
    x = random.normal(size=(2, 50_000))
    x[:, :2] = -20, 20
    assert ((kept_share(x) > 0.12) & (kept_share(x) < 0.4)).all()


@pytest.mark.parametrize("method", ["percentile", "sigma", "mse", "entropy"])
@pytest.mark.parametrize("grid", GRIDS)
def test_methods_give_the_same_bytes_on_every_set_and_thread_count(isa_servers, method, grid):
    x = weights(20, 60, 1000)
    assert len({each.blob(x, scheme="uint6", method=method, **grid) for each in isa_servers}) == 1


def begin(server, *batches, **settings):
    reply = server.send(b"", "/calibrations", **settings)
    assert reply.status_code == 201, reply.text
    for batch in batches:
        ok(server.send(batch, reply.headers["Location"]))
    return reply.headers["Location"]


def fitted(server, url, **options):
    return ok(server.get(url, params=as_query(options))).json()["tensors"]


@pytest.mark.parametrize("method", ["minmax", "percentile", "sigma", "mse", "entropy"])
@pytest.mark.parametrize("settings", [{}, {"axis": -1}])
def test_batches_from_many_clients_add_up_to_their_whole(server, method, settings):
    batches = [weights(100 + 7 * seed, 8, seed=seed) * np.float32(1.5**seed) for seed in range(12)]
    url = begin(server, **settings)
    with ThreadPoolExecutor(6) as clients:
        list(clients.map(lambda x: ok(server.send({"a": x, "b": -x}, url)), batches))
    whole = np.concatenate(batches)
    a, b = fitted(server, url, scheme="uint8", method=method)
    [expected] = fitted(server, begin(server, whole, **settings), scheme="uint8", method=method)
    assert (a["name"], a["count"], np.float32(a["min"]), np.float32(b["min"])) == (
        "a",
        whole.size,
        whole.min(),
        -whole.max(),
    )
    assert a["zero_points"] == expected["zero_points"] and len(a["scales"]) == (
        8 if settings else 1
    )
    np.testing.assert_allclose(a["scales"], expected["scales"], rtol=1e-6 * (method == "sigma"))
    assert server.get(url).json()["batches"] == 12


def test_a_range_that_grows_by_any_factor_takes_no_more_room(start):
    server = start()
    url = begin(server, np.array([0.0, 0]))
    assert fitted(server, url, method="mse")[0]["scales"] == [1]
    for batch in [0, 1e-7], [-1e4, 1e4]:
        ok(server.send(np.array(batch), url))
    for method in "minmax", "percentile", "mse":
        assert fitted(server, url, method=method)[0]["scales"] == [
            pytest.approx(1e4 / 127, rel=0.01)
        ]
    server.stop()
    if BACKEND == "cluster":
        size = server.stores.value("SELECT pg_table_size('quantd.calibration_tensors')")
    else:
        size = (server.data / "jobs.sqlite").stat().st_size
    assert int(size) < 2 << 20


def test_only_the_channel_count_must_agree_and_a_refused_batch_adds_nothing(server):
    url = begin(server, {"a": weights(3, 8), "b": weights(3, 8)}, {"b": weights(2, 5, 8)}, axis=-1)
    before = server.get(url).json()
    refused(
        server.send({"a": weights(3, 8), "b": weights(3, 9)}, url),
        422,
        "dimension_mismatch",
        "'b'",
        "9",
        "8",
    )
    refused(
        server.send({"a": weights(3, 8), "b": np.full((1, 8), np.nan)}, url),
        422,
        "nonfinite_value",
        "'b'",
    )
    refused(server.send({"a": weights(3, 8)}, url, axis=0), 400, "invalid_option", "fixed")
    refused(server.send(b"", url), 422, "empty_input")
    assert server.get(url).json() == before
    assert fitted(server, begin(server, weights(3), weights(5, 7)))[0]["count"] == 38


def test_a_moving_average_follows_the_batches_in_order(server):
    url = begin(server, np.array([-1.0, 2]), np.array([-11.0, 102]))
    [tensor] = fitted(server, url, scheme="uint8", method="moving_average")
    assert tensor["scales"] == [pytest.approx((1.1 + 3) / 255)]


@pytest.mark.parametrize("scheme", ["int4", "uint16", "ternary", "binary", "fp8_e4m3", "nf4"])
def test_a_calibration_answers_as_quantizing_its_values_would(server, scheme):
    x = weights(50, 8)
    [tensor] = fitted(server, begin(server, x, axis=1), scheme=scheme)
    expected = quantized(server, x, scheme=scheme, axis=1)
    assert tensor["scales"] == pytest.approx(expected["scales"], rel=1e-6)
    assert tensor["zero_points"] == expected["zero_points"]


def test_a_calibration_outlasts_a_crash_and_ends_when_deleted(start):
    server = start()
    url = begin(server, weights(100, 8), granularity="channel", axis=1)
    before = server.get(url, params={"method": "mse"}).json()
    server.stop(signal.SIGKILL)
    server = start()
    assert server.get(url, params={"method": "mse"}).json() == before
    refused(server.get(url, params={"scheme": "q4_0"}), 400, "invalid_option", "q4_0")
    refused(server.post("/calibrations?granularity=group"), 400, "invalid_option", "group")
    assert server.delete(url).status_code == 204
    for gone in (
        server.get(url),
        server.delete(url),
        server.send(weights(2), url),
        server.send(weights(2), calibration=url[14:]),
    ):
        refused(gone, 404, "not_found", "calibration")


@pytest.mark.parametrize("settings", [{}, {"axis": -1}])
@pytest.mark.parametrize("waits", [True, False])
def test_quantize_takes_a_calibration_by_id_or_as_samples(server, settings, waits):
    samples, x = weights(500, 8) * 3, weights(4, 8, seed=1)
    url = begin(server, {"layer": samples}, **settings)
    options = {"scheme": "uint8", "method": "percentile"}
    [expected] = fitted(server, url, **options)
    by_id = server.job(x, calibration=url.split("/")[-1], async_=not waits, **options)
    form = {"file": ("x.npy", npy(x)), "calibration": ("samples.npy", npy(samples))}
    by_file = ok(
        server.post(
            "/quantize", files=form, data=as_query(options | settings | {"async": not waits})
        )
    ).json()
    for job in by_id, by_file:
        [tensor] = server.finished(job)["tensors"]
        assert (tensor["scales"], tensor["zero_points"]) == (
            expected["scales"],
            expected["zero_points"],
        )


def test_a_calibration_that_does_not_fit_says_so(server):
    calibration = begin(server, {"a": weights(4, 8)}, axis=1).split("/")[-1]
    job = server.job({"a": weights(4, 8), "b": weights(4, 8)}, calibration=calibration)
    assert warnings_of(job) == ["missing_calibration"] and job["warnings"][0]["tensor"] == "b"
    refused(server.send(weights(4, 9), calibration=calibration), 422, "dimension_mismatch", "9")
    refused(
        server.send(weights(4, 8), calibration=calibration, axis=0), 400, "invalid_option", "axis"
    )
    assert server.send(weights(4, 8), calibration=calibration, granularity="channel").is_success
    for method in "entropy", "moving_average":
        job = server.job(
            dict.fromkeys("bc", weights(4, 8)),
            scheme="int4",
            method=method,
            calibration=calibration,
        )
        assert job["tensors"][0]["method"] == "minmax" and "minmax" in job["warnings"][0]["detail"]
