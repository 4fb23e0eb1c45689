"""A command replaces its own earlier result, all at once, and nothing else."""

import json
import os
import signal
import stat
import subprocess
from pathlib import Path

import onnx
import pytest

from harness.files import pack, weights
from harness.server import SANITIZED
from support import seeded
from support.cli import CHECKOUT, contents, quantd, write_folder
from support.graphs import linear, saved_apart

MODEL = pack({f"w{i}": weights(16, 256, seed=i) for i in range(4)})
APART = "quantize", "m.onnx", "-o", "out.onnx", "--external-data"


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").write_bytes(MODEL)
    saved_apart(linear()[0], tmp_path)


def split(scheme, size, source="in", *more):
    return "quantize", source, "-o", "m.gguf", "--scheme", scheme, "--split-size", size, *more


def parts():
    return sorted(map(str, Path().glob("m-*.gguf")))


def is_refused(words, why):
    before = contents()
    assert why in quantd(*words, status=2).stderr and contents() == before


@pytest.mark.parametrize("size", ["48GB", "10kB"])
@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_no_part_replaces_an_input(size, link):
    quantd(*split("f16", size))
    source = parts()[0]
    if link:
        Path("linked").mkdir()
        for name in parts():
            link(Path(name).resolve(), f"linked/x{name}")
        source = f"linked/x{source}"
    is_refused(split("q8_0", "48GB", source), "one of the inputs")


@pytest.mark.parametrize("flag", ["--importance", "--text"])
def test_no_part_replaces_another_file_that_is_read(flag):
    Path(name := "m-00001-of-00001.gguf").write_bytes(MODEL)
    is_refused(split("q4_0", "48GB", "in", flag, name), "one of the inputs")


def test_no_part_replaces_a_folder():
    write_folder(Path("m-00002-of-00009.gguf"), {"notes": b"mine"})
    is_refused(split("q8_0", "48GB"), "not a regular file")


@pytest.mark.parametrize("out", ["base/model.safetensors", "base/tokenizer.model", "link.gguf"])
def test_an_adapter_alone_does_not_replace_its_base(out):
    write_folder(Path("base"), seeded.folder("Llama", width=64) | {"tokenizer.model": b"?"})
    os.symlink("base/model.safetensors", "link.gguf")
    config = {"peft_type": "LORA", "r": 4, "base_model_name_or_path": str(Path("base").resolve())}
    up = "base_model.model.model.layers.1.mlp.up_proj"
    tensors = {f"{up}.lora_A.weight": weights(4, 64), f"{up}.lora_B.weight": weights(64, 4)}
    files = {"adapter_config.json": json.dumps(config).encode()}
    write_folder(Path("lora"), files | {"adapter_model.safetensors": pack(tensors)})
    is_refused(("quantize", "lora", "-o", out, "--format", "gguf"), "one of the inputs")


def test_only_the_data_that_the_earlier_model_names_is_replaced():
    quantd(*APART, "--data-file", "its.bin")
    write_folder(Path(), {"thesis.txt": b"mine", "out.onnx.data": b"another model's"})
    is_refused((*APART, "--data-file", "thesis.txt"), "not the data of an earlier OUT")
    is_refused(APART, "not the data of an earlier OUT")
    is_refused((*APART, "--data-file", "m.onnx.data"), "one of the inputs")
    earlier = Path("its.bin").read_bytes()
    quantd(*APART, "--data-file", "its.bin", "--scheme", "int4")
    assert len(Path("its.bin").read_bytes()) < len(earlier) and onnx.load("out.onnx")


def test_earlier_parts_of_any_count_are_removed_and_their_mode_is_kept():
    quantd(*split("f16", "10kB"))
    os.chmod(parts()[0], 0o600)
    others = {"m-00001-of-00004.gguf.bak", "m-q4-00001-of-00004.gguf", "m.gguf"}
    write_folder(Path(), dict.fromkeys(others, b"mine"))
    quantd(*split("q8_0", "10kB"))
    made = {"m-00001-of-00002.gguf", "m-00002-of-00002.gguf"}
    assert set(contents()) == {"in", "m.onnx", "m.onnx.data"} | others | made
    assert {stat.S_IMODE(os.stat(name).st_mode) for name in made} == {0o600}


@pytest.fixture(scope="module")
def fault(tmp_path_factory):
    if SANITIZED:
        pytest.skip("a sanitizer has to be the first library")
    library = tmp_path_factory.mktemp("fault") / "fault.so"
    source = CHECKOUT / "tests/support/rename_fault.c"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-o", library], check=True)
    return lambda at, how: {
        "LD_PRELOAD": str(library),
        "FAULT_AT": str(at),
        "FAULT_SIGNAL": str(int(how)),
    }


@pytest.mark.parametrize("how", [0, signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize(
    "earlier, later, first",
    [
        (split("q8_0", "10kB"), split("q5_1", "8kB"), "m-00001-of-00002.gguf"),
        (APART, (*APART, "--scheme", "int4"), "out.onnx"),
    ],
)
def test_several_files_replace_the_earlier_ones_all_or_none(fault, earlier, later, first, how):
    """Two files leave and two come. A crash may leave some of either, but not the first."""
    quantd(*later)
    new = contents()
    quantd(*earlier)
    old = contents()
    assert old.keys() == new.keys() and old != new
    for at in 1, 2, 3, 4:
        write_folder(Path(), old)
        quantd(
            *later,
            env=fault(at, how),
            status=-how or 1,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        found = {name: data for name, data in contents().items() if name in old}
        if how == signal.SIGKILL:
            assert found == old or first not in found
        else:
            assert contents() == (new if how else old)
