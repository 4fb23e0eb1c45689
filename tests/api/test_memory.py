"""The true peak against the estimate and --max-memory. tests/stress has ten times these sizes."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.files import pack, weights
from harness.server import SANITIZED, ok, refused, until
from support import memory
from support.memory import MIB

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitizer has memory of its own")


@pytest.mark.parametrize("kind", memory.KINDS)
def test_a_job_takes_no_more_than_its_dry_run_says(start, tmp_path, kind):
    job = kind(tmp_path, 1)
    memory.check_server(start, tmp_path, job)
    memory.check_command(tmp_path, job)


@pytest.mark.parametrize(
    "kind", [memory.onnx, memory.experts, memory.large_header, memory.many_tensors]
)
def test_an_input_that_is_too_large_to_open_is_refused_within_the_limit(start, tmp_path, kind):
    memory.check_refusal(start, tmp_path, kind(tmp_path, 1), 16 * MIB)


def test_a_limit_that_falls_within_a_long_string_is_an_error(tmp_path):
    source = memory.written(tmp_path / "m", pack({"w": weights(4, 64)}, {"note": "x" * 2_100_000}))
    for limit in range(2 * MIB, 8 * MIB, MIB // 2):
        words = "quantize", source, "--dry-run", "--max-memory", limit
        assert "--max-memory" in memory.run_command(*words, status=3)[0]


@pytest.mark.not_on("cluster", reason="jobs wait in the database")
def test_long_options_of_waiting_jobs_are_bounded(lone_worker, endless):
    server = lone_worker("--max-memory", "64MiB")

    def send(length):
        return server.post("/quantize?async=1", json=endless | {"exclude": ["a" * length]})

    refused(send(600_000), 413, "too_large", "--max-memory")
    first = ok(send(300_000)).json()
    refused(send(300_000), 429, "queue_full", "--max-memory")
    ok(send(1))
    ok(server.delete(f"/jobs/{first['id']}"))
    until(lambda: send(300_000).is_success)


def test_a_batch_stays_within_the_limit(start, tmp_path):
    memory.check_batches(start, tmp_path, 1)


def test_json_that_is_too_large_to_read_is_refused(start):
    body = json.dumps({"tensors": {f"t{i}": [1] for i in range(100_000)}}).encode()
    server = start("--max-memory", "10MiB")
    refused(server.send(body), 413, "too_large", "--max-memory")
    ok(server.send(b"[1, 2]"))


@pytest.mark.parametrize("path", ["/quantize", "/calibrations"])
def test_work_that_fits_only_alone_takes_turns(start, tmp_path, path):
    _, source, _ = memory.large_header(tmp_path, 2)
    server = start("--file-root", tmp_path, "--workers", 4, "--max-memory", "64MiB")

    def six_at_once():
        with ThreadPoolExecutor(6) as pool:
            return [
                *pool.map(lambda _: server.send(b"", path, source=f"file://{source}"), range(6))
            ]

    replies, taken = memory.growth(server, six_at_once)
    print(f"took {taken / MIB:.1f} MiB")
    beside_the_limit = 6 * 1.25 * MIB  # each request's connection, and its input's first MiB
    assert all(map(ok, replies)) and taken <= 64 * MIB + beside_the_limit
