"""What an unfinished job names stays until that job has ended."""

import signal

import pytest

from harness.files import npy, weights
from harness.server import listed, ok, refused, settles, status_of, submit, until
from support.remote import Held

X = weights(4, 256)
TTL = "1s"
BRIEF = "--result-ttl", TTL


def make(server, kind):
    """The path of something that soon expires, and how a job names it."""
    if kind == "result":
        made = server.job(X, scheme="keep")["id"]
        return f"/jobs/{made}", f"job://{made}"
    made = server.job(X, "/calibrations", ttl=TTL)["id"]
    return f"/calibrations/{made}", made


def submit_reader(server, kind, options_for):
    """A new input's path, and a job that names it. One that expired too soon is made again."""

    def attempt():
        path, name = make(server, kind)
        reply = server.send(b"", async_=True, **options_for(name))
        return reply.status_code != 404 and (path, ok(reply).json())

    return until(attempt)


def is_gone(server, path):
    settles(lambda: server.get(path).status_code, 404)


@pytest.mark.parametrize("kind", ["result", "calibration"])
def test_a_queued_job_holds_its_input_through_a_crash(lone_worker, endless, kind):
    server = lone_worker(*BRIEF)
    submit(server, **endless)
    until(lambda: listed(server, "running"))
    path, reader = submit_reader(server, kind, lambda name: endless | {"calibration": name})
    later, _ = make(server, kind)
    server.stop(signal.SIGKILL)
    server = lone_worker(*BRIEF)
    is_gone(server, later)
    ok(server.get(path))
    refused(server.delete(path), 409, "in_use", "unfinished job")
    assert status_of(server, reader) in ("queued", "running")
    ok(server.delete(f"/jobs/{reader['id']}"))
    is_gone(server, path)


@pytest.mark.parametrize("kind", ["result", "calibration"])
def test_an_input_that_has_outlived_its_time_is_read(start, remote, kind):
    server, held = start(*BRIEF, "--allow-host", remote.host), Held(npy(X))
    url = remote.add("/x.npy", held)
    stored, fetched = ("source", "calibration") if kind == "result" else ("calibration", "source")
    _, reader = submit_reader(
        server, kind, lambda name: {stored: name, fetched: url, "granularity": "tensor"}
    )
    is_gone(server, make(server, kind)[0])
    held.release()
    assert server.finished(reader)["status"] == "succeeded"
