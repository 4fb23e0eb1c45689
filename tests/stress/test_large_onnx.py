"""ONNX models of more than protobuf's 2 GiB."""

import os

import onnx
import pytest

from harness.server import ok, warnings_of
from support.cli import quantd, write_folder
from support.graphs import model_of, node, normal

COUNT, SIZE = 33, 4096
MATRIX_BYTES = 4 * SIZE * SIZE


@pytest.fixture
def large(tmp_path):
    """A chain of products, whose weights are a file of holes but for its last bytes."""
    stored = {}
    for i in range(COUNT):
        tensor = onnx.TensorProto(name=f"w{i}", dims=[SIZE] * 2, data_type=1, data_location=1)
        for key, text in {"location": "data", "offset": str(MATRIX_BYTES * i)}.items():
            tensor.external_data.add(key=key, value=text)
        stored[tensor.name] = tensor
    nodes = [node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(COUNT)]
    model = model_of(nodes, stored, {"x0": normal(1, SIZE)}, outputs=[f"x{COUNT}"])
    write_folder(tmp_path / "in", {"m.onnx": model.SerializeToString()})
    with (tmp_path / "in/data").open("wb") as data:
        data.seek(MATRIX_BYTES * COUNT - 16)
        data.write(normal(4).tobytes())
    return tmp_path / "in/m.onnx"


def test_it_takes_little_memory(start, tmp_path, large):
    server = start("--file-root", tmp_path, "--threads", 2)
    job = ok(server.post("/quantize", json={"source": f"file://{large}", "scheme": "int4"})).json()
    assert job["original_bytes"] > 2**31 and "files" not in job["result"]
    assert warnings_of(job) == [] and server.peak_memory() < 100 << 20


def test_a_result_as_large_gets_external_data(tmp_path, large):
    quantd("quantize", large, "-o", tmp_path / "out.onnx", "--scheme", "keep")
    last = onnx.load(tmp_path / "out.onnx", load_external_data=False).graph.initializer[-1]
    values = onnx.numpy_helper.to_array(last, str(tmp_path))
    assert os.path.getsize(tmp_path / "out.onnx.data") == MATRIX_BYTES * COUNT
    assert list(values[-1, -4:]) == list(normal(4))
