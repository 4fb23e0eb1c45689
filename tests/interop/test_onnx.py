"""Real ONNX models, run by ONNX Runtime on inputs that they were not calibrated on."""

import os
import shutil
from pathlib import Path

import onnxruntime.quantization
import pytest

from harness import exported
from harness.server import BINARY
from support.cli import blocks, shell
from support.client import connect
from support.graphs import session_of

pytestmark = pytest.mark.filterwarnings("ignore::quantd.QuantdWarning", "ignore::FutureWarning")


def error_of(path, model):
    return exported.relative_errors(session_of(path), session_of(model.path), model.judged).mean()


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    return exported.minilm(tmp_path_factory.mktemp("minilm"), 4)


def test_the_manual_takes_minilm_to_onnx_runtime(server, minilm, tmp_path, monkeypatch):
    shutil.copy(minilm.path, tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QUANTD_URL", server.url)
    exec("".join(blocks("docs/guides/onnx.md", "python")), {"batches": minilm.samples})
    path = f"{Path(BINARY).parent}:{os.environ['PATH']}"
    shell("".join(blocks("docs/guides/onnx.md", "sh")), tmp_path, PATH=path)
    onnxruntime.quantization.quantize_dynamic("model.onnx", "theirs.onnx", per_channel=True)

    error = {path.stem: error_of(path, minilm) for path in tmp_path.glob("*.onnx")}
    assert error["minilm-int8"] < 1.05 * error["theirs"] and error["minilm-int4"] < 0.4
    assert max(error["static"], error["static-2"], error["dynamic"]) < 0.75 * error["theirs"]
    assert error["int4"] < 0.8 * error["minilm-int4"]
    sizes = [os.path.getsize(f"minilm-int{bits}.onnx") for bits in (8, 4)]
    assert [round(size / 1e6) for size in sizes] == [23, 12]


@pytest.mark.parametrize(
    "make, count, plain_limit, static_limit",
    [(exported.resnet, 8, 0.05, 0.03), (exported.whisper, 2, 0.5, 0.15)],
)
def test_what_pytorch_exports_shrinks_to_a_quarter_and_runs(
    server, tmp_path, make, count, plain_limit, static_limit
):
    model = make(tmp_path, count)
    size = os.path.getsize(f"{model.path}.data")
    with connect(server.url) as client:
        seen = client.calibrate_onnx(model.path, model.samples)
        for options, limit in ({}, plain_limit), ({"calibration": seen}, static_limit):
            path = client.quantize(model.path, strict=True, **options).save(tmp_path / "q.onnx")
            assert error_of(path, model) < limit and path.stat().st_size < 0.27 * size
        seen.delete()
