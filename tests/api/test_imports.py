"""Tests share code through tests/support, and with the benchmarks through harness/."""

import ast
from pathlib import Path

import pytest

TEST_FOLDERS = {path.name for path in Path("tests").iterdir() if path.is_dir()} - {"vllm"}


def imported(top):
    """Each file, with the dotted steps of each name that it imports."""
    for path in Path(top).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    name = f"{getattr(node, 'module', None) or ''}.{alias.name}"
                    yield str(path), name.strip(".").split(".")


def test_nothing_imports_a_test_module():
    found = list(imported("tests"))
    assert found
    assert [each for each in found if any(step.startswith("test_") for step in each[1])] == []


@pytest.mark.parametrize(
    "top, above",
    [
        ("tests/support", TEST_FOLDERS - {"support"}),
        ("bench", TEST_FOLDERS),
        ("harness", TEST_FOLDERS | {"bench"}),
    ],
)
def test_shared_code_imports_none_of_its_users(top, above):
    found = list(imported(top))
    assert found
    assert [each for each in found if each[1][0] in above | {"tests"}] == []
