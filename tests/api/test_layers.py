"""The folders are layered as ARCHITECTURE.md says, and the files form no circle."""

import re
import subprocess
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

from harness.server import BINARY

pytestmark = pytest.mark.parametrize("top", ["lib", "server"])


def documented_folders(top):
    """From the top layer to the bottom one."""
    return re.findall(
        rf"^\| `{top}/([\w/]+)` \|", Path("ARCHITECTURE.md").read_text(), re.MULTILINE
    )


def test_the_architecture_page_lists_every_folder(top):
    listed = documented_folders(top)
    folders = {path.name for path in Path(top).iterdir() if path.is_dir()}
    assert {folder.split("/")[0] for folder in listed} == folders - {"include"}
    assert [folder for folder in listed if not Path(top, folder).is_dir()] == []


def test_a_folder_includes_only_folders_below_it(top):
    order = documented_folders(top)

    def layer(file):
        nearest = next(folder for folder in map(str, Path(file).parents) if folder in order)
        return order.index(nearest)

    upward = [
        (str(path), header)
        for path in Path(top).glob("*/**/*.[ch]")
        for header in re.findall(r'^#include "(\w+/.*)"', path.read_text(), re.MULTILINE)
        if layer(header) < layer(path.relative_to(top))
    ]
    assert upward == []


def symbols_by_object(top):
    """For each object of the scalar build: the functions that it defines, and those it uses."""
    root = Path(BINARY).parent / "obj"
    sources = [path.as_posix() for path in Path(top).rglob("*.c")]
    objects = [
        root / source.replace(".simd.", ".scalar.").replace(".c", ".o") for source in sources
    ]
    listing = subprocess.run(["nm", "-g", *objects], capture_output=True, text=True, check=True)
    tables = re.split(r"(?m)^.*\.o:$", listing.stdout)[1:]
    return {
        source: (set(re.findall(r" T (\w+)", table)), set(re.findall(r" U (\w+)", table)))
        for source, table in zip(sources, tables, strict=True)
    }


def test_no_files_call_each_other_in_a_circle(top):
    symbols = symbols_by_object(top)
    home = {name: source for source, (defined, _) in symbols.items() for name in defined}
    calls = {
        source: {home[name] for name in used if name in home}
        for source, (_, used) in symbols.items()
    }
    assert sum(map(len, calls.values())) > len(calls)
    try:
        TopologicalSorter(calls).prepare()
    except CycleError as circle:
        pytest.fail(" is called by ".join(circle.args[1]))
