import select
import subprocess
import time
from contextlib import suppress

import pytest

from harness.files import npy, weights
from harness.server import head, ok, read_reply, refused, settles, until

X = weights(4, 256)


def test_requests_and_jobs_are_logged_and_counted(start):
    server = start()
    job = server.post("/quantize", content=npy(X), headers={"X-Request-Id": "mine"}).json()
    lost = server.get("/a%22%0A?token=hidden", headers={"X-Request-Id": '"'})
    until(lambda: len(server.events("request")) == 2)
    assert {(e["request"], e["path"], e["status"]) for e in server.events("request")} == {
        ("mine", "/quantize", 200),
        (lost.headers["X-Request-Id"], '/a"\n', 404),
    }
    settles(lambda: [(e["request"], e["job"]) for e in server.events("job")], [("mine", job["id"])])
    settles(lambda: server.metric('quantd_jobs_total{status="succeeded"}'), 1)
    settles(lambda: server.metric("quantd_output_bytes_total"), job["result"]["bytes"])
    subprocess.run(
        ["build/promtool", "check", "metrics"], input=server.get("/metrics").content, check=True
    )


@pytest.mark.parametrize("begin", [b"GET /jobs HTTP/1.1\r\nX: ", head("/quantize", 1 << 30)])
def test_a_client_that_trickles_is_dropped(start, begin):
    server = start("--idle-timeout", "1s")
    with server.connect() as connection, pytest.raises(ConnectionError):
        connection.sendall(begin)
        until(lambda: not connection.send(b"x"))
    until(lambda: not server.stored_files())


def test_a_download_that_trickles_fails(start, remote):
    def trickle(request):
        request.reply(200, headers={"Content-Length": 1 << 30})
        while request.wfile.write(b"x"):
            time.sleep(0.02)

    server = start("--allow-host", remote.host, "--network-timeout", "1s")
    refused(server.send(b"", source=remote.add("/w", trickle)), 502, "source_failed", "--min-rate")


def test_connections_past_the_limit_are_told_so(start):
    server = start("--max-connections", 1)
    with server.connect() as first:
        first.sendall(head("/nothing", 0))
        assert read_reply(first)[0] == 404
        refused(server.get("/jobs"), 503, "too_many_connections")
        ok(server.get("/healthz"))
    until(lambda: server.get("/jobs").is_success)


def test_an_endless_upload_is_refused_while_it_is_sent(start):
    with start("--max-upload", "1MiB").connect() as connection:
        connection.sendall(b"POST /quantize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")
        chunk = b"10000\r\n" + bytes(1 << 16) + b"\r\n"
        with suppress(ConnectionError):
            until(lambda: connection.sendall(chunk) or select.select([connection], [], [], 0)[0])
        assert read_reply(connection)[0] == 413
