"""ONNX models with the statistics that the client gathers in ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import quantd as package
from quantd.graphs import Patches
from support.cli import quantd
from support.client import connect
from support.graphs import (
    arrays_of,
    error_of,
    fused_operators,
    linear,
    model_of,
    node,
    normal,
    operators,
    residual,
    run,
    saved_apart,
)

pytestmark = pytest.mark.filterwarnings("ignore::quantd.QuantdWarning")


@pytest.fixture
def client(server):
    with connect(server.url) as made:
        yield made


@pytest.fixture
def saved(tmp_path):
    def save(model):
        onnx.save(model, tmp_path / "m.onnx")
        return tmp_path / "m.onnx"

    return save


@pytest.fixture
def calibrated(client, saved):
    def quantize(model, feed, guide="calibration", products=True, **options):
        stored = client.calibrate_onnx(path := saved(model), [feed], products=products)
        return bytes(client.quantize(path, **{guide: stored}, **options).read())

    return quantize


def correlated(seed):
    """Inputs that lie near eight directions, as real ones do near a few."""
    return {"x": normal(2, 200, 8, seed=seed) @ normal(8, 96) + normal(2, 200, 96, seed=seed) / 9}


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("options", [{}, {"scheme": "uint8"}, {"granularity": "tensor"}], ids=str)
def test_a_static_resnet_stays_in_integers(calibrated, tmp_path, opset, options):
    model, feed = residual(opset=opset)
    result = calibrated(model, feed, strict=True, **options)
    assert error_of(result, model, feed) < 0.02
    assert "DynamicQuantizeLinear" not in operators(result)
    fused = fused_operators(result, tmp_path)
    assert {"Conv", "Relu", "Add", "Gemm"}.isdisjoint(fused) and fused.count("QLinearConv") == 2


def test_the_scale_of_an_input_is_that_of_its_range(calibrated):
    model, feed = residual()
    stored, low, high = arrays_of(calibrated(model, feed)), feed["x"].min(), feed["x"].max()
    assert stored["x_scale"] == pytest.approx((high - low) / 255)
    assert stored["x_zero_point"] == round(-low / stored["x_scale"])


def test_a_static_product_with_a_bias_stays_in_integers(calibrated, tmp_path):
    model, feed = linear()
    result = calibrated(model, feed)
    assert error_of(result, model, feed) < 0.02
    assert {"MatMul", "Gemm"}.isdisjoint(fused_operators(result, tmp_path))


@pytest.mark.parametrize("size", [0, 1e-12])
@pytest.mark.parametrize("make, axis", [(residual, 0), (linear, 1)])
def test_the_bias_of_a_dead_channel_survives(calibrated, make, axis, size):
    model, feed = make()
    w = numpy_helper.to_array(stored := model.graph.initializer[0]).copy()
    np.moveaxis(w, axis, 0)[:] *= size
    stored.CopyFrom(numpy_helper.from_array(w, stored.name))
    assert error_of(calibrated(model, feed), model, feed) < 0.02


@pytest.mark.parametrize("guide", ["calibration", "importance"])
@pytest.mark.parametrize("products", [True, False])
def test_a_large_channel_of_an_input_is_smoothed(server, calibrated, guide, products):
    sizes = np.where(np.arange(96) == 7, 200, 1).astype("f4")
    feed = {"x": normal(400, 96) * sizes}
    stored = {"w": normal(96, 40, seed=1) / sizes[:, None], "v": normal(40, 96, seed=2) / sizes}
    nodes = [node("MatMul", ["x", "w"], ["a"]), node("Gemm", ["x", "v", "a"], ["y"], transB=1)]
    model = model_of(nodes, stored, feed)
    plain = error_of(server.blob(model.SerializeToString()), model, feed)
    assert error_of(calibrated(model, feed, guide, products), model, feed) < plain / 5


@pytest.mark.parametrize("guide", ["calibration", "importance"])
@pytest.mark.parametrize("scheme", ["int4", "uint4", "int2"])
@pytest.mark.parametrize("transposed", [0, 1])
def test_products_halve_the_error_on_other_inputs(server, calibrated, guide, scheme, transposed):
    seen, other = ({"x": correlated(seed)["x"].reshape(-1, 96)} for seed in (1, 2))
    nodes = [node("Gemm", ["x", "w"], ["y"], transB=transposed)]
    model = model_of(nodes, {"w": normal(96, 96, seed=3)}, seen)
    plain = error_of(server.blob(model.SerializeToString(), scheme=scheme), model, other)
    assert error_of(calibrated(model, seen, guide, scheme=scheme), model, other) < plain / 2


def test_products_correct_a_convolution(server, calibrated):
    seen, other = ({"x": 3 + normal(2, 8, 20, 20, seed=seed) / 9} for seed in (1, 2))
    nodes = [node("Conv", ["x", "w"], ["y"], strides=[2, 1])]
    model = model_of(nodes, {"w": normal(16, 8, 3, 2)}, seen)
    plain = error_of(server.blob(model.SerializeToString()), model, other)
    assert error_of(calibrated(model, seen, "importance"), model, other) < plain / 2


def test_patches_times_the_kernel_are_the_convolution():
    settings = {"strides": (2, 1), "dilations": (1, 2), "pads": (1, 0, 2, 3)}
    x, w = normal(2, 3, 9, 8), normal(5, 3, 3, 2, seed=1)
    model = model_of([node("Conv", ["x", "w"], ["y"], **settings)], {"w": w}, {"x": x})
    ours = Patches((3, 2), **settings).rows(x) @ w.reshape(5, -1).T
    theirs = run(model, {"x": x}).transpose(0, 2, 3, 1).reshape(-1, 5)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_padding_counts_for_nothing(saved):
    model, feed = linear()
    mask = np.arange(200) < [[200], [50]]
    statistics = package.OnnxStatistics(saved(model))
    statistics.add({"x": np.where(mask[..., None], feed["x"], 1e6), "attention_mask": mask})
    sums, x = statistics.state_dict(), feed["x"][mask]
    assert sums["w.counts"] == [250] and np.array_equal(sums["x"], [x.min(0), x.max(0)])
    np.testing.assert_allclose(sums["w.row_products"], x.T @ x, atol=1e-3)


@pytest.mark.parametrize("guide", ["calibration", "importance"])
def test_the_command_takes_them_from_a_file(calibrated, tmp_path, guide):
    model, _ = linear()
    feed = {"x": correlated(1)["x"] * np.arange(1, 97, dtype="f4") ** 2}
    expected = arrays_of(calibrated(model, feed, guide))
    saved_apart(model, tmp_path / "in")
    statistics = package.OnnxStatistics(tmp_path / "in/m.onnx")
    statistics.add(feed)
    statistics.save(tmp_path / "seen.safetensors")
    quantd("quantize", "in", "-o", "q.onnx", f"--{guide}", "seen.safetensors", cwd=tmp_path)
    assert "x_smoothed_by" in expected
    np.testing.assert_equal(arrays_of((tmp_path / "q.onnx").read_bytes()), expected)


def test_a_job_that_is_stored_with_its_defaults_gives_the_same_bytes(client, saved):
    stored = client.calibrate_onnx(path := saved(linear()[0]), [correlated(1)])
    spelled = client.quantize(path, importance=stored, method="mse", symmetric=True)
    assert spelled.read() == client.quantize(path, importance=stored).read()


def test_a_calibration_of_ones_own_takes_any_method(client, saved):
    model, feed = linear()
    stored = client.calibration()
    stored.add(feed)
    result = client.quantize(saved(model), calibration=stored, method="percentile", percentile=99)
    expected = stored.scales(scheme="uint8", method="percentile", percentile=99)["x"].scales
    assert arrays_of(bytes(result.read()))["x_scale"] == expected


def test_a_calibration_that_lacks_values_is_told(client, saved):
    model, feed = residual()
    stored = client.calibration()
    stored.add({"other": feed["x"], "another": feed["x"]})
    with pytest.raises(package.QuantdError, match="nothing in the `calibration` serves"):
        client.quantize(saved(model), calibration=stored)
    stored.add(feed)
    with pytest.warns(package.QuantdWarning, match="no range for its input 'm'"):
        result = client.quantize(saved(model), calibration=stored)
    assert error_of(bytes(result.read()), model, feed) < 0.02


@pytest.mark.parametrize("guide, products", [("calibration", False), ("importance", True)])
def test_statistics_of_another_model_are_refused(client, saved, guide, products):
    other, feed = linear(64)
    stored = client.calibrate_onnx(saved(other), [feed], products=products)
    with pytest.raises(package.QuantdError, match="dimension_mismatch"):
        client.quantize(saved(linear()[0]), **{guide: stored})


def test_mistaken_batches_are_named(client, saved):
    model, feed = linear()
    for batches, words in (
        ([], "no input"),
        (feed, "maps input names to arrays"),
        ([{"x": feed["x"] * np.float32("inf")}], "'x' a NaN or an infinity"),
    ):
        with pytest.raises((TypeError, ValueError), match=words):
            client.calibrate_onnx(saved(model), batches)


@pytest.mark.parametrize("guide", [None, "calibration", "importance"])
@pytest.mark.parametrize("options", [{}, {"scheme": "int4"}], ids=str)
def test_the_bytes_are_the_same_on_every_instruction_set(
    isa_servers, server, saved, guide, options
):
    uneven = {"x": correlated(1)["x"] * np.arange(1, 97, dtype="f4") ** 2}
    for model, feed in residual(), (linear()[0], uneven), linear(dtype="f2"):
        statistics = package.OnnxStatistics(path := saved(model))
        statistics.add(feed)
        results = set()
        for each in [server, *isa_servers]:
            with connect(each.url) as client:
                guides = {guide: statistics} if guide else {}
                results.add(bytes(client.quantize(path, **guides, **options).read()))
        assert len(results) == 1
