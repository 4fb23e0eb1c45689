"""llama.cpp's converter, run in the process of the test."""

import runpy
import sys
from functools import cache

from bench import converter
from support.llama import read_gguf


@cache
def script():
    """In this process, since its imports take longer than its work."""
    return runpy.run_path(str(converter.SCRIPT))


def run_converter(monkeypatch, path, out):
    monkeypatch.setattr(script()["TextModel"], "get_vocab_base_pre", lambda *_: "gpt-2")
    monkeypatch.setattr(sys, "argv", ["", str(path), f"--outfile={out}", "--outtype=f32"])
    script()["main"]()
    return read_gguf(out)
