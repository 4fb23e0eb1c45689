"""Hooks file a layer's inputs under its weight's name. They must never set that weight's range."""

import numpy as np
import pytest

from harness.files import pack, weights
from harness.server import ok, refused, warnings_of

LAYERS = {"0.weight": weights(256, 64), "2.weight": weights(64, 256, seed=1)}
BIASES = {"0.bias": weights(256), "2.bias": weights(64)}
SQUARE = {"weight": weights(64, 64)}
SETTINGS = [{}, {"axis": -1}]


def inputs_of(layers, tokens, size, seed=7):
    return {name: size * weights(tokens, w.shape[1], seed=seed) for name, w in layers.items()}


def calibrate(server, *batches, **settings):
    id = server.job(batches[0], "/calibrations", **settings)["id"]
    for batch in batches[1:]:
        server.job(batch, f"/calibrations/{id}")
    return id


def assert_ignored(server, model, calibration, count):
    job = server.job(model, calibration=calibration)
    assert server.result(job) == server.blob(model)
    assert warnings_of(job) == ["missing_calibration"] * count
    assert "`importance`" in job["warnings"][0]["detail"]


def assert_applied(server, tensors, calibration):
    job = server.job(tensors, calibration=calibration)
    fitted = ok(server.get(f"/calibrations/{calibration}?scheme=int8")).json()["tensors"]
    assert [t["scales"] for t in job["tensors"][: len(fitted)]] == [t["scales"] for t in fitted]
    assert "missing_calibration" not in warnings_of(job)


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("size", [0.05, 1, 50])
@pytest.mark.parametrize("tokens", [3, 100, 512])  # 512 is a multiple of both heights
@pytest.mark.parametrize("more", [{}, BIASES])
def test_inputs_of_any_size_do_not_scale_a_models_weights(server, settings, size, tokens, more):
    calibration = calibrate(server, inputs_of(LAYERS, tokens, size), **settings)
    assert_ignored(server, LAYERS | more, calibration, 2)


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("tokens", [100, 64])
def test_inputs_do_not_scale_a_lone_layer(server, settings, tokens):
    large, like = inputs_of(SQUARE, tokens, 20), inputs_of(SQUARE, tokens, 1)
    for inputs in large, {"weight": np.abs(like["weight"])}:  # the second as after a ReLU
        calibration = calibrate(server, inputs, **settings)
        assert_ignored(server, SQUARE, calibration, 1)
        assert_ignored(server, SQUARE["weight"], calibration, 1)


def test_inputs_sent_as_samples_are_caught_too_and_fail_a_strict_job(server):
    form = {"file": pack(LAYERS), "calibration": pack(inputs_of(LAYERS, 100, 30))}
    reply = server.post("/quantize", files=form, data={"strict": "true"})
    refused(reply, 422, "missing_calibration", "layers' inputs")


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("tokens", [7, 50, 100])
def test_inputs_still_scale_later_inputs_under_the_same_names(server, settings, tokens):
    calibration = calibrate(server, inputs_of(LAYERS, 100, 30), **settings)
    assert_applied(server, inputs_of(LAYERS, tokens, 40, seed=8), calibration)


@pytest.mark.parametrize("settings", [*SETTINGS, {"axis": 0}])
@pytest.mark.parametrize(
    "layers, more, sizes", [(LAYERS, BIASES, [0.1]), (LAYERS, {}, [1, 9]), (SQUARE, {}, [1, 3, 2])]
)
def test_earlier_versions_still_scale_the_weights(server, settings, layers, more, sizes):
    versions = [{name: size * w for name, w in layers.items()} for size in sizes]
    assert_applied(server, layers | more, calibrate(server, *versions, **settings))


def test_what_a_calibration_says_that_it_holds_counts_before_its_values(server):
    """The counts and the sizes of these values fit either reading."""
    model, alike = SQUARE | {"bias": weights(64)}, inputs_of(SQUARE, 64, 2)
    assert_ignored(server, model, calibrate(server, alike, holds="inputs"), 1)
    assert warnings_of(server.job(model, calibration=calibrate(server, alike))) == ["assumption"]
    grown = calibrate(server, {"weight": 20 * SQUARE["weight"]}, holds="values", axis=-1)
    assert_applied(server, model, grown)
    refused(server.send(model, importance=grown), 400, "invalid_option", "holds=values")


def test_what_a_calibration_holds_is_fixed_at_its_start(server):
    id = calibrate(server, SQUARE, SQUARE, holds="inputs")
    assert ok(server.get(f"/calibrations/{id}")).json()["holds"] == "inputs"
    reply = server.send(SQUARE, f"/calibrations/{id}", holds="values")
    refused(reply, 400, "invalid_option", "fixed at the start")
