"""What becomes of each use of a weight. ONNX Runtime runs every result."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from harness.files import pack
from harness.server import ok, refused, warnings_of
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
    value,
)
from support.onnx_uses import CONSTANT, DECODED, FLOAT, KEPT, OWN, USES, W, X

# The most error that rounding normal values leaves, as a share of their length.
LIMITS = {8: 0.02, 4: 0.13, 2: 0.5}
GROUPS = [
    {"scheme": f"{sign}int{bits}", "group_size": 32} for bits in LIMITS for sign in ("", "u")
] + [
    {"scheme": "int4", "symmetric": False, "group_size": 16},
    {"scheme": "uint4", "symmetric": True, "group_size": 32, "method": "mse"},
]
BYTES = [
    {"scheme": "int8"},
    {"scheme": "uint8"},
    {"scheme": "uint8", "symmetric": True},
    {"scheme": "int8", "symmetric": False, "granularity": "tensor"},
]


def quantized(server, model, **options):
    job = server.job(model.SerializeToString(), **options)
    return server.result(job), job


def table(rows=300, cols=160):
    feed = {"ids": np.arange(-1, rows - 1).reshape(2, -1)}
    return model_of([node("Gather", ["w", "ids"], ["y"])], {"w": normal(rows, cols)}, feed), feed


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize("options", GROUPS, ids=str)
def test_the_runtime_decodes_groups_to_the_error_that_was_reported(server, options, dtype):
    """Three groups in a row leave a part of its last byte of zero points empty."""
    w, feed = normal(96, 40).astype(dtype), {"x": np.eye(96, dtype=dtype)}
    model = model_of([node("MatMul", ["x", "w"], ["y"])], {"w": w}, feed)
    result, job = quantized(server, model, **options)
    rmse = np.sqrt(np.mean((run(result, feed) - w) ** 2))
    assert operators(result) == ["MatMulNBits"] and warnings_of(job) in ([], ["high_error"])
    assert rmse == pytest.approx(job["tensors"][0]["stats"]["rmse"], rel=0.02)
    assert rmse < LIMITS[int(options["scheme"][-1])]


@pytest.mark.parametrize("options", GROUPS + BYTES, ids=str)
def test_the_runtime_decodes_a_table_to_the_error_that_was_reported(server, options):
    model, feed = table()
    result, job = quantized(server, model, **options)
    rmse = np.sqrt(np.mean((run(result, feed) - run(model, feed)) ** 2))
    assert ("GatherBlockQuantized" in operators(result)) == ("group_size" in options)
    assert rmse == pytest.approx(job["tensors"][0]["stats"]["rmse"], rel=1e-3)


def test_symmetric_groups_use_all_sixteen_codes(server):
    model, _ = linear()
    groups = arrays_of(model.SerializeToString())["w"].T.reshape(40, 3, 32)
    largest = np.take_along_axis(groups, abs(groups).argmax(2)[..., None], 2)[..., 0]
    scales = arrays_of(quantized(server, model, scheme="int4", group_size=32)[0])["w_scale"]
    assert np.array_equal(scales, largest / -8)


def test_the_zero_points_that_a_job_lists_are_those_of_the_model(server):
    result, job = quantized(server, linear()[0], scheme="uint4", group_size=32)
    packed = arrays_of(result)["w_zero_point"]
    stored = np.stack([packed & 15, packed >> 4], 2).reshape(40, -1)[:, :3]
    assert np.array_equal(np.reshape(job["tensors"][0]["zero_points"], (40, 3)), stored)


@pytest.mark.parametrize("options", BYTES, ids=str)
def test_eight_bits_run_in_the_runtimes_integer_kernel(server, tmp_path, options):
    model, feed = linear()
    result, job = quantized(server, model, **options)
    assert error_of(result, model, feed) < LIMITS[8] and warnings_of(job) == []
    assert fused_operators(result, tmp_path) == ["DynamicQuantizeMatMul"]
    assert len(result) < 0.35 * model.ByteSize()


@pytest.mark.parametrize("options", BYTES, ids=str)
def test_convolutions_shrink_and_are_decoded_once(server, tmp_path, options):
    model, feed = residual()
    result, _ = quantized(server, model, **options)
    assert error_of(result, model, feed) < LIMITS[8]
    assert arrays_of(result)["w0_quantized"].nbytes == 8 * 8 * 3 * 3
    assert {"Cast", "DequantizeLinear"}.isdisjoint(fused_operators(result, tmp_path))


UNQUANTIZED = "mostly_unquantized"


@pytest.mark.parametrize("scheme", ["uint8", "int4"])
@pytest.mark.parametrize("use", USES)
def test_every_use_of_a_weight_computes_what_it_did(server, use, scheme):
    fate, nodes = USES[use]
    model = model_of(nodes, {} if CONSTANT in nodes else {"w": W}, {"x": X})
    options = {"scheme": scheme} | ({"group_size": 64} if scheme == "int4" else {})
    if fate == KEPT:
        refused(server.send(model.SerializeToString(), **options), 422, UNQUANTIZED, "100%")
    result, job = quantized(server, model, allow=UNQUANTIZED, **options)
    bits = int(scheme[-1]) if fate == OWN else 8
    assert error_of(result, model, {"x": X}) <= (0 if fate == KEPT else 1.3 * LIMITS[bits])
    assert (len(result) < model.ByteSize() / 2) == (fate != KEPT)
    assert bool({"MatMulInteger", "MatMulNBits"} & set(operators(result))) == (fate == OWN)
    falls_back = fate == DECODED and scheme == "int4"
    assert warnings_of(job) == ["scheme_fallback"] * falls_back + [UNQUANTIZED] * (fate == KEPT)


def test_a_rule_shrinks_a_tensor_that_is_no_weight(server):
    model = model_of([node("Add", ["x", "w"], ["y"])], {"w": W}, {"x": X})
    refused(server.send(model.SerializeToString()), 422, UNQUANTIZED, "'w', which goes into Add")
    result, job = quantized(server, model, rules=[{"match": "w", "scheme": "int8"}])
    assert 0 < error_of(result, model, {"x": X}) < LIMITS[8] and warnings_of(job) == []


@pytest.mark.parametrize("scheme", ["int8", "int4"])
@pytest.mark.parametrize("use", ["MatMul", "Gather"])
def test_a_weight_that_is_stored_as_f16_and_cast_gets_its_own_operator(server, use, scheme):
    feed = {"x": normal(4, 256) if use == "MatMul" else np.arange(256)}
    inputs = ["x", "c"] if use == "MatMul" else ["c", "x"]
    nodes = [node("Cast", ["w"], ["c"], to=FLOAT), node(use, inputs, ["y"])]
    model = model_of(nodes, {"w": normal(256, 256).astype("f2")}, feed)
    result, job = quantized(server, model, scheme=scheme)
    assert warnings_of(job) == [] and job["tensors"][0]["bits"] == int(scheme[-1])
    assert error_of(result, model, feed) < LIMITS[int(scheme[-1])]


def branch(*nodes, own=None):
    stored = [numpy_helper.from_array(x, name) for name, x in (own or {}).items()]
    output = onnx.ValueInfoProto(name=nodes[-1].output[0])
    return helper.make_graph(nodes, "branch", [], [output], stored)


def choice(output, first, second):
    return node("If", ["flag"], [output], then_branch=first, else_branch=second)


def looped(body_nodes):
    """Twice through the nodes, which take `w` as the loop's own value and give `next`."""
    count, going = value("i", np.array(0)), value("going", np.array(True))
    outputs = [onnx.ValueInfoProto(name=name) for name in ("goes_on", "next")]
    nodes = [node("Identity", ["going"], ["goes_on"]), *body_nodes]
    body = helper.make_graph(nodes, "body", [count, going, value("w", X)], outputs)
    return [
        node("Constant", [], ["twice"], value_int=2),
        node("MatMul", ["x", "w"], ["start"]),
        node("Loop", ["twice", "", "start"], ["y"], body=body),
    ]


def product(weight, output="z"):
    return node("MatMul", ["x", weight], [output])


V = normal(64, 64, seed=2)
SUBGRAPHS = {
    "shared by both branches": [
        choice("y", *(branch(product("w", "a"), node("MatMul", ["a", "v"], ["z"])),) * 2)
    ],
    "under one name for two weights": [
        choice(
            "y",
            branch(node("Identity", ["w"], ["t"]), product("t")),
            branch(node("Transpose", ["v"], ["t"]), product("t")),
        )
    ],
    "outside and inside": [
        product("w", "a"),
        choice("b", branch(product("w")), branch(product("v"))),
        node("Add", ["a", "b"], ["y"]),
    ],
    "owned by the branches": [
        product("w", "a"),
        node("MatMul", ["a", "v"], ["b"]),
        choice(
            "y",
            branch(node("MatMul", ["b", "own"], ["z"]), own={"own": W.T}),
            branch(node("Constant", [], ["own"], value=numpy_helper.from_array(V)), product("own")),
        ),
    ],
    "two deep": [
        choice(
            "y",
            branch(
                node("Identity", ["w"], ["t"]),
                choice("z", branch(product("t", "p")), branch(product("v", "p"))),
            ),
            branch(product("v")),
        )
    ],
    "hidden by a loop's input": looped(
        [node("MatMul", ["x", "w"], ["a"]), node("MatMul", ["a", "v"], ["next"])]
    ),
}


@pytest.mark.parametrize("scheme", ["int8", "int4"])
@pytest.mark.parametrize("case", SUBGRAPHS)
def test_weights_in_subgraphs_are_quantized_as_in_the_main_graph(server, case, scheme):
    feeds = [{"x": X, "flag": np.array(flag)} for flag in (True, False)]
    model, bits = model_of(SUBGRAPHS[case], {"w": W, "v": V}, feeds[0]), int(scheme[-1])
    options = {"scheme": scheme} | ({"group_size": 64} if bits == 4 else {})
    result, job = quantized(server, model, **options)
    assert warnings_of(job) == [] and {tensor["bits"] for tensor in job["tensors"]} == {bits}
    for feed in feeds:
        assert 0 < error_of(result, model, feed) < 2 * LIMITS[bits]


def test_integer_products_do_not_saturate(server):
    """Two such products of a uint8 and an int8 pass 16 bits, where a CPU without VNNI adds them."""
    feed = {"x": np.ones((4, 64), "f4")}
    model = model_of([product("w", "y")], {"w": np.ones((64, 64), "f4")}, feed)
    result, _ = quantized(server, model)
    np.testing.assert_allclose(run(result, feed), 64, rtol=1e-5)
    assert arrays_of(result)["w_quantized"].dtype == np.uint8


@pytest.mark.parametrize("size", [40, 4000])
def test_a_nan_in_a_tensor_that_is_copied_is_named(server, size):
    nodes = [product("w", "a"), node("Add", ["a", "bias"], ["y"])]
    bias = np.where(np.arange(size) == 7, np.nan, 0).astype("f4")
    model = model_of(nodes, {"w": normal(64, size), "bias": bias}, {"x": X})
    result, job = quantized(server, model)
    assert [(w["code"], w["tensor"]) for w in job["warnings"]] == [("nonfinite_value", "bias")]
    assert arrays_of(result)["bias"].tobytes() == bias.tobytes()


@pytest.mark.parametrize(
    "op, shapes, settings",
    [
        ("ConvTranspose", [(1, 4, 5, 5), (4, 6, 3, 3)], {}),
        ("Conv", [(1, 4, 9), (4, 1, 3)], {"group": 4}),
        ("MatMul", [(3, 5, 16), (3, 16, 7)], {}),
        ("GRU", [(5, 1, 16), (1, 24, 16), (1, 24, 8)], {"hidden_size": 8}),
    ],
)
def test_weights_of_other_shapes_get_a_scale_for_each_channel(server, op, shapes, settings):
    x, *stored = (normal(*shape, seed=i) / 4 for i, shape in enumerate(shapes))
    named = {f"w{i}": w for i, w in enumerate(stored)}
    model = model_of([node(op, ["x", *named], ["y"], **settings)], named, {"x": x})
    result, job = quantized(server, model, scheme="uint8")
    assert 0 < error_of(result, model, {"x": x}) < LIMITS[8]
    assert {tensor["granularity"] for tensor in job["tensors"]} == {"channel"}


@pytest.mark.parametrize("settings", [{"opset": 9}, {"dtype": "f2"}])
def test_a_model_that_cannot_multiply_integers_still_shrinks(server, settings):
    model, feed = linear(**settings)
    result, job = quantized(server, model)
    assert error_of(result, model, feed) < LIMITS[8] and warnings_of(job) == ["runtime_limit"]


@pytest.mark.parametrize("ir_version", [3, 8])
def test_initializers_that_are_inputs_too_are_taken(server, ir_version):
    model, feed = linear(ir_version=ir_version, opset=11)
    model.graph.input.extend(value(k, x) for k, x in arrays_of(model.SerializeToString()).items())
    model.graph.output[0].CopyFrom(value("y", run(model, feed)))
    onnx.checker.check_model(result := quantized(server, model)[0], full_check=True)
    assert error_of(result, model, feed) < LIMITS[8]


@pytest.mark.parametrize("inputs, expected", [(96, ("int4", 32)), (100, ("uint8", None))])
def test_groups_that_do_not_divide_the_inputs_fall_back(server, inputs, expected):
    model, feed = linear(inputs)
    result, job = quantized(server, model, scheme="int4")
    [tensor] = job["tensors"]
    assert (tensor["scheme"], tensor.get("group_size")) == expected
    assert warnings_of(job) == ["scheme_fallback"] and error_of(result, model, feed) < LIMITS[4]


def test_a_small_table_keeps_eight_bits(server):
    assert quantized(server, table(rows=2)[0], scheme="int4")[1]["tensors"][0]["scheme"] == "int8"


@pytest.mark.parametrize("scheme", ["int8", "int4"])
def test_a_result_is_not_quantized_again(server, scheme):
    once = quantized(server, linear(128)[0], scheme=scheme)[0]
    refused(server.send(once), 422, UNQUANTIZED, "which is u8")
    assert server.blob(once, allow=UNQUANTIZED) == once


def test_a_large_transposed_weight_is_the_same_from_a_file_and_from_memory(server, root):
    w = normal(1040, 1500)
    feed = {"x": np.eye(1040, dtype="f4")}
    model = model_of([node("MatMul", ["x", "w"], ["y"])], {"w": w}, feed)
    onnx.save(model, root / "large.onnx")
    options = {"scheme": "uint4", "group_size": 16}
    order = options | {"source": f"file://{root}/large.onnx", "response": "blob"}
    result = ok(server.post("/quantize", json=order)).content
    assert result == quantized(server, model, **options)[0]
    assert abs(run(result, feed) - w).max() < np.ptp(w) / 30


@pytest.mark.parametrize(
    "options, words",
    [
        ({"scheme": "q4_0"}, "takes `scheme` int8, uint8, int4, uint4, int2 or uint2, not q4_0"),
        ({"scheme": "q4_k_m"}, "no `scheme` q4_k_m"),
        ({"scheme": "auto", "target_bpw": 5}, "no `scheme` auto"),
        ({"rules": [{"match": "*", "scheme": "int3"}]}, "not int3"),
        ({"scheme": "int4", "group_size": 48}, "16, 32, 64, 128 or 256, not 48"),
        ({"scheme": "int4", "granularity": "channel"}, "only with granularity=group"),
        ({"axis": 0}, "no `axis`"),
    ],
)
def test_options_that_the_runtime_has_no_operator_for_are_refused(server, options, words):
    refused(server.send(linear()[0].SerializeToString(), **options), 400, "invalid_option", words)


def test_a_model_that_cannot_be_rewritten_is_refused(server):
    model, _ = linear()
    files = {"file": model.SerializeToString(), "text": b"words " * 99}
    refused(server.post("/quantize", files=files), 422, "unsupported_model", "calibrate_onnx")
    old = linear(opset=6)[0].SerializeToString()
    refused(server.send(old), 422, "unsupported_model", "opset 6")
    refused(server.send(pack({"w": W}), format="onnx"), 422, "unsupported_model", "export")
    model.graph.node.append(helper.make_node("Relu", ["x"], ["w"]))
    refused(server.send(model.SerializeToString()), 400, "malformed_file", "'w' twice")


def test_a_nan_in_a_weight_is_refused(server):
    model = model_of(USES["Gemm"][1], {"w": np.where(W > 3, np.nan, W)}, {"x": X})
    for scheme in "int8", "int4":
        refused(
            server.send(model.SerializeToString(), scheme=scheme), 422, "nonfinite_value", "'w'"
        )
