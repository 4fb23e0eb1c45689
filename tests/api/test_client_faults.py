"""The Python client behind a proxy that misbehaves, and with jobs that take their time."""

import json
import os
import pty
import random
import termios
import threading
import time
from contextlib import suppress
from email.utils import formatdate
from types import SimpleNamespace

import numpy as np
import pytest

import quantd
from harness import files
from harness.files import weights
from quantd import transport
from support.client import connect, python, raises
from support.remote import Handler, Seen

W = weights(512, 1024)


class Relay(Handler):
    """Each request meets the next of `faults`, or passes once there are none."""

    def answer(self):
        proxy = self.server
        proxy.seen.append(Seen(self.command, self.path, None, self.headers))
        self.close_connection = True
        (proxy.faults.pop(0) if proxy.faults else passes)(self)

    do_GET = do_POST = do_DELETE = answer

    def take(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def forward(self, **changes):
        headers = {k: v for k, v in self.headers.items() if k != "Host"} | changes
        http = self.server.behind.http
        return http.request(self.command, self.path, content=self.take(), headers=headers)

    def give(self, response, most=None):
        headers = {k: response.headers.get(k) for k in ("Content-Type", "Content-Range", "ETag")}
        headers |= {"Content-Length": len(response.content), "Connection": "close"}
        self.reply(response.status_code, response.content[:most], headers)


def passes(relay):
    relay.give(relay.forward())


def drops_the_upload(relay):
    relay.rfile.read(1000)


def drops_the_reply(relay):
    relay.forward()


def cuts(most):
    return lambda relay: relay.give(relay.forward(), most)


def refuses(status, code=None, after=None):
    def refuse(relay):
        relay.take()
        problem = json.dumps({"status": status, "code": code, "detail": "no"})
        headers = {"Content-Type": "application/problem+json" if code else "text/html"}
        headers |= {"Retry-After": after, "Connection": "close"}
        relay.reply(status, (problem if code else "<h1>No</h1>").encode(), headers)

    return refuse


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(transport, "time", SimpleNamespace(sleep=taken.append, time=time.time))
    return taken


@pytest.fixture
def proxy(remote, server, pauses):
    remote.RequestHandlerClass, remote.behind, remote.faults = Relay, server, []
    return remote


@pytest.fixture
def held(elsewhere):
    """A reference whose download waits for `release`."""
    release = threading.Event()
    elsewhere.paths["/w.npy"] = lambda h: (release.wait(120), h.reply(200, files.npy(W)))
    yield SimpleNamespace(url=f"{elsewhere.url}/w.npy", host=elsewhere.host, release=release.set)
    release.set()


def test_retries_send_the_whole_body_under_one_key_and_make_one_job(proxy, server):
    client, state = connect(proxy.url), random.getstate()
    last = client.quantize(W)
    proxy.faults += [drops_the_upload, refuses(502), drops_the_reply, cuts(9), refuses(429, "full")]
    result = client.quantize(W)
    keys = [seen.headers["Idempotency-Key"] for seen in proxy.seen if seen.method == "POST"]
    assert keys[0] != keys[1] and keys[1:] == [keys[1]] * 6
    assert [job["id"] for job in server.get("/jobs?limit=2").json()["jobs"]] == [result.id, last.id]
    assert result.read() == server.blob(W)
    assert random.getstate() == state


def test_retry_after_is_honoured_in_seconds_and_as_a_date(proxy, pauses):
    date = formatdate(time.time() + 500, usegmt=True)
    proxy.faults += [refuses(429, "full", 7), refuses(503, None, date), refuses(503, None, "soon")]
    connect(proxy.url).quantize(W)
    assert pauses[0] == 7 and 300 < pauses[1] <= 500 and pauses[2] <= 1


@pytest.mark.parametrize(
    ("fault", "code", "status", "attempts"),
    [
        (refuses(429, "queue_full", 1), "queue_full", 429, 3),
        (refuses(429, "queue_full", 86400), "queue_full", 429, 1),
        (refuses(502, "source_failed"), "source_failed", 502, 1),
        (refuses(504), "bad_reply", 504, 3),
        (refuses(200), "bad_reply", 200, 1),
        (drops_the_upload, "connection_failed", None, 3),
    ],
)
def test_retries_end(proxy, fault, code, status, attempts):
    proxy.faults += [fault] * 9
    with raises(code, status):
        connect(proxy.url, retries=2).quantize(W)
    assert len(proxy.seen) == attempts


def test_a_batch_never_counts_twice(proxy, server):
    calibration = connect(proxy.url).calibration()
    proxy.faults += [refuses(503, "shutting_down"), drops_the_reply]
    calibration.add(W)
    assert server.get(f"/calibrations/{calibration.id}").json()["batches"] == 1


def test_a_download_goes_on_from_its_last_byte_while_it_gains(proxy, server, tmp_path):
    result = connect(proxy.url, retries=1).quantize(W)
    proxy.faults += [cuts(1000)] * 3
    assert result.save(tmp_path / "w").read_bytes() == server.blob(W)
    etag = server.get(result.json["result"]["url"]).headers["ETag"]
    asked = [(seen.headers["Range"], seen.headers["If-Range"]) for seen in proxy.seen[-4:]]
    assert asked == [(None, None), *((f"bytes={at}-", etag) for at in (1000, 2000, 3000))]


def test_a_download_starts_anew_if_its_range_is_not_given(proxy, server):
    result = connect(proxy.url).quantize(W)
    proxy.faults += [cuts(1000), lambda relay: relay.give(relay.forward(**{"If-Range": '"old"'}))]
    assert result.read() == server.blob(W)
    assert proxy.seen[-1].headers["Range"] == "bytes=1000-"


def test_a_failed_download_leaves_the_old_file_and_no_other(proxy, tmp_path):
    result = connect(proxy.url, retries=1).quantize(W)
    (path := tmp_path / "w").write_text("old")
    proxy.faults += [cuts(1000), refuses(200)]
    with raises("connection_failed", None):
        result.save(path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_weights_may_change_once_a_job_is_submitted(start, held):
    server = start("--allow-host", held.host)
    client, x = connect(server.url), W.copy()
    job = client.submit(x, calibration=held.url)
    x[:] = np.nan
    assert not job.done()
    with pytest.raises(TimeoutError):
        job.wait(0.05)
    held.release()
    result = client.job(job.id).wait()
    assert result.read() == client.quantize(W, calibration=W).read()


def test_ctrl_c_cancels_the_job_that_quantize_waits_for(start, held, monkeypatch):
    server = start("--allow-host", held.host)
    client = connect(server.url)

    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(quantd.Job, "wait", interrupt)
        client.quantize(held.url)
    [job] = server.get("/jobs").json()["jobs"]
    with raises("cancelled", 409):
        client.job(job["id"]).wait()


def test_waiting_shows_a_bar_only_on_a_terminal(start, held):
    server = start("--allow-host", held.host)
    program = f"""import contextlib, quantd
with contextlib.suppress(TimeoutError):
    quantd.Client().submit({held.url!r}).wait(0.5)"""
    assert python(server, "-c", program).stderr == ""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    python(server, "-c", program, stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", 0) as lines, suppress(OSError):
        shown = lines.read(4096)
    assert b"quantize: " in shown
    held.release()
