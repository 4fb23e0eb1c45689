"""The true peak against the estimate and --max-memory, at ten times the sizes of tests/api."""

import shutil

import pytest

from support import memory


@pytest.fixture
def at(tmp_path):
    (folder := tmp_path / "inputs").mkdir()
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("kind", memory.KINDS)
def test_a_job_takes_no_more_than_its_dry_run_says(start, at, kind):
    job = kind(at, 10)
    memory.check_server(start, at, job)
    memory.check_command(at, job)


@pytest.mark.parametrize("kind", [memory.onnx, memory.experts, memory.adapter])
def test_a_job_that_is_too_large_is_refused_within_the_limit(start, at, kind):
    memory.check_refusal(start, at, kind(at, 10), 100 * memory.MIB)


def test_a_batch_stays_within_the_limit(start, at):
    memory.check_batches(start, at, 10)
