"""The same input and options give the bytes that they gave in earlier versions.

tests/fixtures/add.py pins the digests of new cases. To change a result on purpose, remove its line
from tests/fixtures/pinned.json first.
"""

import json

import pytest

from fixtures.digests import FIXTURES
from fixtures.pinned import GROUPS, digests_of

PINNED = json.loads((FIXTURES / "pinned.json").read_text())


@pytest.mark.parametrize("group", GROUPS)
def test_results_keep_their_bytes_from_version_to_version(server, group):
    assert digests_of(server, group) == PINNED[group]
