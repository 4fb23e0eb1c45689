"""How long idle compute threads spin, as libgomp itself reports it."""

import os
import re
from unittest import mock

import pytest

from harness.server import ENVIRONMENT, run


@pytest.mark.parametrize(
    "given, spins", [({}, 1000), ({"GOMP_SPINCOUNT": "7"}, 7), ({"OMP_WAIT_POLICY": "passive"}, 0)]
)
def test_threads_spin_briefly_unless_the_user_says_otherwise(given, spins):
    with mock.patch.dict(ENVIRONMENT, {"PATH": os.defpath}, clear=True):
        shown = run("--version", env=given | {"OMP_DISPLAY_ENV": "verbose"}).stderr
    assert re.findall(r"GOMP_SPINCOUNT = '(\d+)'", shown) == [str(spins)]
