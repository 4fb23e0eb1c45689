"""Fixtures of the tests against peers."""

import ast
import inspect

import pytest
from tokenizers import pre_tokenizers as pre

from support.tokenizer_files import trained


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "text").write_text(inspect.getsource(ast)[:4000])
    trained(tmp_path / "model", pre.ByteLevel(False))
    return tmp_path / "model"
