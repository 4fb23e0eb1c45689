"""Work that takes far longer than its input's size suggests."""

import json

import numpy as np
import pytest

from harness.files import weights
from harness.server import head, listed, read_reply, status_of, submit, until
from support import archives

X = weights(4, 256)


@pytest.fixture(scope="module")
def expanding():
    """Some 260 KB that hold 256 MiB."""
    return archives.npz({"w": np.broadcast_to(np.float32(1), (1 << 16, 1024))})


def test_cancelling_stops_a_zip_while_it_is_opened(start, expanding):
    server = start()
    damaged = archives.with_entry(expanding, 16, "<I", 0)  # its CRC, so the job ends with that pass

    def run(cancels):
        before = server.metric("process_cpu_seconds_total")
        job = submit(server, damaged)
        if cancels:
            until(lambda: status_of(server, job) != "queued")
            if server.delete(f"/jobs/{job['id']}").status_code == 204:
                return "removed", 0
        return server.finished(job)["status"], server.metric("process_cpu_seconds_total") - before

    ending, whole = run(cancels=False)
    assert ending == "failed"
    # On a busy machine, a cancel may itself come too late.
    until(lambda: (cut := run(cancels=True))[0] == "cancelled" and cut[1] < whole / 2)


def test_a_small_upload_that_is_much_work_makes_way(lone_worker, endless, expanding):
    server = lone_worker("--isa", "scalar")
    submit(server, **endless)
    until(lambda: listed(server, "running"))
    slow = [submit(server, expanding, method="mse", group_size=32) for _ in range(4)]
    until(lambda: len(listed(server, "running")) >= 2)
    assert server.job(X)["status"] == "succeeded"
    assert slow[-1]["id"] in [job["id"] for job in listed(server, "queued")]


def test_cancelling_does_not_wait_for_a_turn_at_the_threads(start):
    server = start("--isa", "scalar", "--workers", 2, "--threads", 1)
    first = submit(server, weights(1 << 17, 32), method="entropy", axis=0)

    def done():
        return server.get(f"/jobs/{first['id']}").json()["progress"]["done_bytes"]

    until(done)
    second = submit(server, weights(1024, 1024))  # too long to go ahead without a turn
    until(lambda: len(listed(server, "running")) == 2)
    assert server.delete(f"/jobs/{second['id']}").json()["status"] == "cancelled"
    assert done() < 16 << 20  # so the first one's turn, of 32 tiles, is not over
    server.delete(f"/jobs/{first['id']}")


def test_a_stop_does_not_wait_for_a_calibration(lone_worker, endless):
    server, body = lone_worker(), json.dumps({"source": endless["source"]})
    before = server.metric("process_cpu_seconds_total")
    with server.connect() as connection:
        connection.sendall(head("/calibrations", len(body)) + body.encode())
        until(lambda: server.metric("process_cpu_seconds_total") > before + 0.3)
        server.stop()
        assert read_reply(connection)[0] == 503
