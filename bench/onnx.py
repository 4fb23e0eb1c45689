"""ONNX models against ONNX Runtime's own quantizers: time, size, output error and inference time.
Both go from file to file, and the peer's time leaves out Python's imports."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import quantd
from bench.server import THREADS, Server, serving
from bench.timing import print_table
from harness.exported import MODELS, relative_errors

BATCHES = 16
Model = Any  # an Exported


class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, batches: list[Any]) -> None:
        self.batches = iter(batches)

    def get_next(self) -> Any:
        return next(self.batches, None)


def operators(path: Path) -> set[str]:
    return {node.op_type for node in onnx.load(path, load_external_data=False).graph.node}


def peer_dynamic(model: Model, out: Path) -> None:
    quantization.quantize_dynamic(model.path, out, per_channel=True)


def peer_static(model: Model, out: Path) -> None:
    """By default it rounds around every operator, which a transformer does not survive."""
    is_transformer = "Softmax" in operators(model.path)
    quantization.quantize_static(
        model.path,
        out,
        Reader(model.samples),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        op_types_to_quantize=["MatMul", "Gemm", "Conv", "Gather"] if is_transformer else None,
        extra_options={"MatMulConstBOnly": True},
    )


def peer_int4(model: Model, out: Path) -> None:
    quantizer = MatMulNBitsQuantizer(
        str(model.path),
        block_size=128,
        is_symmetric=True,
        op_types_to_quantize=("MatMul", "Gather"),
        quant_axes=(("MatMul", 0), ("Gather", 1)),
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(out))


def timed(work: Callable[[], object], rounds: int = 1) -> float:
    best = float("inf")
    for _ in range(rounds):
        os.sync()
        start = time.perf_counter()
        work()
        best = min(best, time.perf_counter() - start)
    return best


def session(path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(path, options)


def judge(model: Model, ours: Path, theirs: Path) -> list[str]:
    original, sessions = session(model.path), [session(ours), session(theirs)]
    errors = [100 * relative_errors(each, original, model.judged) for each in sessions]
    best = [float("inf")] * 2
    for _ in range(9):
        for i, each in enumerate(sessions):
            best[i] = min(best[i], timed(partial(each.run, None, model.judged[0])))
    return [
        " / ".join(f"{path.stat().st_size / 1e6:.2f}" for path in (ours, theirs)),
        " / ".join(f"{e.mean():.1f} ± {e.std(ddof=1) / len(e) ** 0.5:.1f}" for e in errors),
        " / ".join(f"{e.max():.1f}" for e in errors),
        " / ".join(f"{1e3 * seconds:.0f}" for seconds in best),
    ]


def modernise(path: Path) -> None:
    """From an older opset, the peer's static and 4-bit models do not load."""
    if onnx.load(path, load_external_data=False).opset_import[0].version < 13:
        onnx.save(onnx.version_converter.convert_version(onnx.load(path), 21), path)


def rows_of(name: str, model: Model, server: Server) -> Iterator[list[str]]:
    ours, theirs = model.path.with_name("ours.onnx"), model.path.with_name("theirs.onnx")
    jobs: list[Any] = []
    modernise(model.path)

    def quantize(guide: str | None, options: dict[str, Any]) -> None:
        if guide:
            with quantd.Client(str(server.base_url), progress=False) as client:
                options = options | {guide: client.calibrate_onnx(model.path, model.samples).id}
        jobs.append(server.quantize(model.path, **options))

    def row(label: str, peer_seconds: float, guide: str | None = None, **options: Any) -> list[str]:
        seconds = timed(partial(quantize, guide, options), 1 if guide else 3)
        ours.write_bytes(server.get(jobs[-1]["result"]["url"]).content)
        times = f"{seconds:.2f} / {peer_seconds:.2f}", f"{peer_seconds / seconds:.1f}x"
        return [name, label, *times, *judge(model, ours, theirs)]

    yield row("int8, dynamic", timed(partial(peer_dynamic, model, theirs), 3), scheme="int8")
    seconds = timed(partial(peer_static, model, theirs))
    yield row("int8, static", seconds, "calibration", scheme="int8")
    if "MatMul" in operators(model.path):
        seconds = timed(partial(peer_int4, model, theirs), 3)
        # The peer leaves Gemm and Conv in floats, so for a like comparison we do too.
        floats = [t for t in onnx.load(theirs).graph.initializer if t.data_type == t.FLOAT]
        given = {t.name for t in onnx.load(model.path, load_external_data=False).graph.initializer}
        kept = [t.name for t in floats if t.name in given and len(t.dims) > 1]
        yield row("int4", seconds, scheme="int4", exclude=kept)
        yield row("int4, calibrated", seconds, "importance", scheme="int4", exclude=kept)


def rows() -> Iterator[list[str]]:
    for name in MODELS:
        with TemporaryDirectory() as root, serving("--file-root", root) as server:
            yield from rows_of(name, MODELS[name](Path(root), BATCHES), server)


def run() -> None:
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    heads = ["Model", "Scheme", "Seconds", "Against", "MB", "Error, %", "Worst", "Inference, ms"]
    print_table(f"ONNX: quantd / ONNX Runtime's quantizer, {THREADS} threads", heads, rows())
