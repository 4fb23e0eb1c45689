"""Prints the tables named as arguments, or all of them, after the machine and the versions."""

import importlib
import re
import sys
import warnings
from importlib.metadata import version
from pathlib import Path

import torch

from bench.library import ISA

TABLES = [
    "affine",
    "blocks",
    "kquants",
    "calibration",
    "schemes",
    "convert",
    "adapter",
    "presets",
    "onnx",
    "text",
    "family",
    "serving",
    "sharing",
    "cluster",
]


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    cpu = (
        f"{facts.get('model name')} (family {facts.get('cpu family')}, model {facts.get('model')})"
    )
    [llama] = (Path(sys.prefix) / "conda-meta").glob("llama.cpp-*.json")
    peers = f"PyTorch {version('torch')}, ONNX Runtime {version('onnxruntime')}, {llama.stem}"
    print(f"{cpu}, {ISA}; {peers}")
    for name in sys.argv[1:] or TABLES:
        importlib.import_module(f"bench.{name}").run()


if __name__ == "__main__":
    main()
