import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from harness import files
from harness.files import weights
from harness.server import refused, warnings_of
from support import reference

SCHEMES = [f"int{bits}" for bits in range(2, 17)] + [f"uint{bits}" for bits in range(1, 17)]


def draw_case(seed, schemes=SCHEMES, dtypes=("f64", "f32", "f16", "bf16")):
    random = np.random.default_rng(seed)
    scheme = schemes[seed % len(schemes)]
    shape = [int(random.integers(1, 7)) for _ in range(random.integers(0, 4))]
    shape.append(int(random.choice([1, 2, 7, 16, 33, 128, 200, 1000, 4099])))
    x = random.standard_t(4, shape) * random.choice([1e-3, 1, 30]) + random.choice([0, 0, 2])
    options = {"scheme": scheme, "symmetric": scheme != "uint1" and bool(random.integers(2))}
    grid = [
        {"granularity": "tensor"},
        {"granularity": "channel", "axis": int(random.integers(-len(shape), len(shape)))},
        {"granularity": "group", "group_size": int(random.choice([1, 3, 16, 32, 100, 128]))},
    ][random.integers(3)]
    return x.astype(files.FLOATS[random.choice(dtypes)]), options, grid


def check_against_numpy(server, x, options, grid):
    job = server.job(x, **options, **grid)
    entries, [tensor] = files.unpack(server.result(job)), job["tensors"]
    scheme, wide = options["scheme"], x.astype("f4")
    units = reference.units_of(x.shape, **grid)
    scales, zero_points = reference.minmax(wide, units, scheme, options["symmetric"])
    codes = reference.encode(wide, units, scheme, scales, zero_points)

    np.testing.assert_array_equal(entries["tensor.scales"].ravel(), scales)
    stored = reference.stored_codes(codes, scheme)
    np.testing.assert_array_equal(entries["tensor.qdata"], stored, strict=True)
    assert ("tensor.zero_points" in entries) != options["symmetric"]
    if not options["symmetric"]:
        np.testing.assert_array_equal(entries["tensor.zero_points"].ravel(), zero_points)
    listed = tensor if len(scales) <= 16384 else server.get(tensor["url"]).json()
    np.testing.assert_array_equal(np.array(listed["scales"], "f4"), scales)
    assert listed["zero_points"] == zero_points.tolist()
    assert tensor["scales_shape"] == list(entries["tensor.scales"].shape)
    assert tensor["size_bytes"] == sum(entry.nbytes for entry in entries.values())
    reference.assert_stats(
        tensor["stats"], wide, reference.decode(codes, units, scales, zero_points)
    )


@pytest.mark.parametrize("seed", range(10 * len(SCHEMES)))
def test_codes_scales_and_zero_points_equal_numpy(server, seed):
    check_against_numpy(server, *draw_case(seed))


@pytest.mark.parametrize(
    "shape, grid",
    [
        ((300_001,), {"granularity": "tensor"}),
        ((2, 140_003), {"granularity": "channel", "axis": 0}),
        ((2, 140_003), {"granularity": "channel", "axis": 1}),
        ((2, 140_003), {"granularity": "group", "group_size": 100}),
        ((2, 140_003), {"granularity": "group", "group_size": 20_001}),
        ((3, 50_257), {"granularity": "channel", "axis": 0}),
        ((40, 500, 3, 3), {"granularity": "channel", "axis": 0}),
        ((40, 500, 3, 3), {"granularity": "channel", "axis": 1}),
        ((3, 300, 500), {"granularity": "channel", "axis": 0}),
        ((200_000, 1), {"granularity": "channel", "axis": 0}),
    ],
)
@pytest.mark.parametrize("scheme", ["int3", "uint4", "int8", "uint11"])
def test_units_that_cross_tiles_equal_numpy(server, shape, grid, scheme):
    options = {"scheme": scheme, "symmetric": scheme[0] == "i"}
    check_against_numpy(server, weights(*shape), options, grid)


@pytest.mark.parametrize("size", [1e-45, 1e-38, 1e-25, 1e25, 3.4e38])
@pytest.mark.parametrize("scheme, symmetric", [("int8", True), ("int8", False), ("uint1", False)])
@pytest.mark.parametrize("axis", [0, 1])
def test_extreme_values_give_finite_scales_and_figures(server, size, scheme, symmetric, axis):
    x = (np.random.default_rng(0).uniform(-1, 1, (5, 40)) * size).astype("f4")
    options = {"scheme": scheme, "symmetric": symmetric}
    check_against_numpy(server, x, options, {"granularity": "channel", "axis": axis})


@pytest.mark.parametrize("scheme, symmetric", [("int4", True), ("int4", False), ("uint8", True)])
def test_a_group_of_zeros_decodes_to_zeros(server, scheme, symmetric):
    x = weights(3, 64)
    x[1], x[2, :32] = 0, -0.0
    options = {"scheme": scheme, "symmetric": symmetric}
    check_against_numpy(server, x, options, {"granularity": "group", "group_size": 32})
    job = server.job(x, group_size=32, **options)
    decoded = reference.decode_entries(files.unpack(server.result(job)), job["tensors"][0])
    assert not decoded[x == 0].any()


@pytest.mark.parametrize("seed", range(60))
def test_eight_bit_codes_equal_onnx_runtime(server, seed):
    x, options, grid = draw_case(seed, ["int8", "uint8"])
    entries = files.unpack(server.blob(x, **options, **grid))
    codes, scales = entries["tensor.qdata"], entries["tensor.scales"]
    middle = np.full(scales.shape, 128 * (options["scheme"] == "uint8"), codes.dtype)
    zero_points = entries.get("tensor.zero_points", middle)
    shape, attributes = scales.shape, {"axis": grid.get("axis", 0)}
    if grid["granularity"] == "group":
        shape, attributes = (*x.shape[:-1], -1), {"axis": -1, "block_size": grid["group_size"]}
    if scales.size == 1:
        shape, attributes = (), {}
    graph = helper.make_graph(
        [helper.make_node("QuantizeLinear", ["x", "s", "z"], ["y"], **attributes)],
        "quantize",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)],
        [helper.make_empty_tensor_value_info("y")],
        [
            numpy_helper.from_array(scales.reshape(shape), "s"),
            numpy_helper.from_array(zero_points.reshape(shape), "z"),
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    np.testing.assert_array_equal(codes, session.run(None, {"x": x.astype("f4")})[0], strict=True)


@pytest.mark.parametrize("seed", range(len(SCHEMES)))
def test_every_instruction_set_and_thread_count_gives_the_same_bytes(isa_servers, seed):
    small, options, grid = draw_case(seed)
    tensors = {"small": small, "large": weights(*[2] * (small.ndim - 1), 150_000, seed=seed)}
    assert len({each.blob(tensors, min_dims=0, **options, **grid) for each in isa_servers}) == 1


def test_defaults_follow_the_width_and_the_rank(server):
    def settled(shape, **options):
        [tensor] = server.job(weights(*shape), **options)["tensors"]
        return tensor["scheme"], tensor["symmetric"], tensor["granularity"], tensor["scales_shape"]

    assert settled((4, 256)) == ("int8", True, "channel", [4])
    assert settled((256,)) == ("int8", True, "tensor", [1])
    assert settled(()) == ("int8", True, "tensor", [1])
    assert settled((4, 256), scheme="uint5") == ("uint5", False, "channel", [4])
    assert settled((4, 256), scheme="INT4") == ("int4", True, "group", [4, 2])
    assert settled((4, 256), scheme="int4", axis=-1) == ("int4", True, "channel", [256])
    assert settled((4, 256), group_size=64) == ("int8", True, "group", [4, 4])


def test_a_short_last_group_is_a_warning_and_a_short_row_is_not(server):
    assert warnings_of(server.job(weights(2, 100), scheme="int4")) == []
    assert warnings_of(server.job(weights(2, 200), scheme="int4")) == ["group_size_mismatch"]
    strict = server.send(weights(2, 200), scheme="int4", strict=True)
    refused(strict, 422, "group_size_mismatch", "200", "128")


def test_given_scales_and_zero_points_are_used_as_they_are(server):
    x, scales, zero_points = weights(3, 50), [0.001, 1e-42, 3e30], [-8, 0, 7]
    job = server.job(x, scheme="int4", axis=0, scales="0.001, 1e-42,3e30", zero_points=zero_points)
    codes = reference.encode(x, np.indices(x.shape)[0], "int4", scales, zero_points)
    stored = files.unpack(server.result(job))["tensor.qdata"]
    np.testing.assert_array_equal(stored, reference.pack_bits(codes, 4))
    assert job["tensors"][0]["zero_points"] == zero_points


@pytest.mark.parametrize(
    "options, code, word",
    [
        ({"scales": "1,0"}, "invalid_scale", "0"),
        ({"scales": "1,-1"}, "invalid_scale", "-1"),
        ({"scales": "nan,1"}, "invalid_scale", "nan"),
        ({"scales": "1,1e39"}, "invalid_scale", "1e39"),
        ({"scales": "1,1,1"}, "dimension_mismatch", "needs 2"),
        ({"scales": "1,1", "zero_points": "0"}, "dimension_mismatch", "zero_points"),
        ({"scales": "1,1", "zero_points": "0,128"}, "out_of_range", "128"),
        ({"axis": 2}, "dimension_mismatch", "axis 2"),
    ],
)
def test_scales_and_axes_that_do_not_fit_are_refused(server, options, code, word):
    refused(server.send(weights(2, 8), **options), 422, code, word)


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("index", [0, 17, 131_072, 299_999])
@pytest.mark.parametrize(
    "options", [{}, {"scheme": "uint4"}, {"axis": 1}, {"granularity": "tensor", "scales": 1}]
)
def test_the_first_value_that_is_not_finite_is_named(server, bad, index, options):
    x = weights(300, 1000)
    x.flat[[index, -1]] = bad
    response = server.send({"fine": weights(4, 4), "w": x}, **options)
    refused(response, 422, "nonfinite_value", "'w'", f"index {index} ")


def test_replace_turns_nan_into_zero_and_infinities_into_the_extremes(server):
    x = weights(300, 1000)
    clean = x.copy()
    x.flat[[5, 6, -1]], clean.flat[[5, 6, -1]] = [np.nan, -np.inf, np.inf], [0, x.min(), x.max()]
    job = server.job(x, nonfinite="replace")
    assert server.result(job) == server.blob(clean)
    assert warnings_of(job) == ["nonfinite_value"]


@pytest.mark.parametrize("nonfinite", ["error", "replace"])
def test_an_f64_beyond_f32_is_out_of_range(server, nonfinite):
    refused(
        server.send(np.array([1, 1e300]), nonfinite=nonfinite),
        422,
        "out_of_range",
        "index 1",
        "f32",
    )
