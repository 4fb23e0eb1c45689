"""Small ONNX models, made with the onnx package and run by ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

node = helper.make_node
onnxruntime.set_default_logger_severity(3)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("f4")


def value(name, x):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def model_of(nodes, stored, feed, opset=17, ir_version=8, outputs=("y",)):
    """`stored` has arrays or TensorProtos by name."""
    tensors = [
        x if isinstance(x, onnx.TensorProto) else numpy_helper.from_array(x, name)
        for name, x in stored.items()
    ]
    inputs = [value(name, x) for name, x in feed.items()]
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph(nodes, "g", inputs, results, tensors)
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)


def linear(inputs=96, outputs=40, dtype="f4", **settings):
    """A MatMul with a bias, and its feed."""
    stored = {"w": normal(inputs, outputs), "b": normal(outputs, seed=1)}
    nodes = [node("MatMul", ["x", "w"], ["p"], "product"), node("Add", ["p", "b"], ["y"])]
    feed = {"x": normal(2, 200, inputs, seed=2).astype(dtype)}
    return model_of(nodes, {k: x.astype(dtype) for k, x in stored.items()}, feed, **settings), feed


def residual(**settings):
    """A little ResNet, and its feed."""
    stored = {f"w{i}": normal(8, 8, 3, 3, seed=i) / 8 for i in range(2)}
    stored |= {"b0": normal(8), "fc": normal(10, 8), "fc_bias": normal(10)}
    nodes = [
        node("Conv", ["x", "w0", "b0"], ["c0"], pads=[1] * 4),
        node("Relu", ["c0"], ["r0"]),
        node("MaxPool", ["r0"], ["m"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", ["m", "w1"], ["c1"], pads=[1] * 4),
        node("Add", ["c1", "m"], ["sum"]),
        node("Relu", ["sum"], ["r1"]),
        node("GlobalAveragePool", ["r1"], ["mean"]),
        node("Flatten", ["mean"], ["flat"]),
        node("Gemm", ["flat", "fc", "fc_bias"], ["y"], transB=1),
    ]
    feed = {"x": normal(4, 8, 16, 16, seed=5)}
    return model_of(nodes, stored, feed, **settings), feed


def branching(rows=32):
    """An If whose branches use a weight of the main graph, and have a tensor of their own."""
    own = [numpy_helper.from_array(normal(rows, 16, seed=3), "inner")]
    branches = {
        f"{name}_branch": helper.make_graph(
            [node("MatMul", ["x", weight], [name], doc_string="a note")],
            name,
            [],
            [onnx.ValueInfoProto(name=name)],
            own * (weight == "inner"),
        )
        for name, weight in (("then", "w"), ("else", "inner"))
    }
    feed = {"x": normal(5, rows), "flag": np.array(True)}
    nodes = [node("If", ["flag"], ["y"], **branches)]
    return model_of(nodes, {"w": normal(rows, 16, seed=4)}, feed), feed


def session_of(model, optimized=None):
    """Takes a model, its bytes or its path."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.optimized_model_filepath = str(optimized or "")
    given = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(given, options)


def run(model, feed):
    return session_of(model).run(None, feed)[0].astype("f4")


def error_of(result, original, feed):
    true = run(original, feed)
    return np.linalg.norm(run(result, feed) - true) / np.linalg.norm(true)


def operators(model):
    parsed = model if isinstance(model, onnx.ModelProto) else onnx.load_from_string(bytes(model))
    return [each.op_type for each in parsed.graph.node]


def fused_operators(model, folder):
    """What ONNX Runtime runs, once it has optimized the graph."""
    session_of(model, folder / "optimized.onnx")
    return operators((folder / "optimized.onnx").read_bytes())


def arrays_of(model):
    graph = onnx.load_from_string(model).graph
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}


def saved_apart(model, folder, location="m.onnx.data"):
    """Its files by name, with the values as external data. It changes the model."""
    (folder / location).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(
        model, folder / "m.onnx", save_as_external_data=True, location=location, size_threshold=100
    )
    return {name: (folder / name).read_bytes() for name in ("m.onnx", location)}
