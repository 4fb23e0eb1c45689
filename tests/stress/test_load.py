import os
import random
import re
import selectors
import time
from concurrent.futures import ThreadPoolExecutor

from harness.files import npy, pack, weights
from harness.server import SANITIZED, head, until

X = npy(weights(4, 256))


def post(path, body, *more):
    return head(path, len(body), *more) + body


def get(path):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


def drive(connections, mix, count):
    """Keeps a request in flight on each connection, and checks every status."""
    with selectors.DefaultSelector() as selector:

        def send(connection):
            request, status = random.choice(mix)
            connection.sendall(request)
            selector.register(connection, selectors.EVENT_READ, (bytearray(), status))

        for connection in connections:
            send(connection)
        count -= len(connections)
        while selector.get_map():
            assert (ready := selector.select(120))
            for key, _ in ready:
                reply, status = key.data
                assert (more := key.fileobj.recv(1 << 16))
                reply += more
                top, blank, body = reply.partition(b"\r\n\r\n")
                if blank and len(body) == int(re.search(rb"Length: (\d+)", top)[1]):
                    assert int(top[9:12]) == status, reply
                    selector.unregister(key.fileobj)
                    if (count := count - 1) >= 0:
                        send(key.fileobj)


def test_mixed_load_leaves_memory_and_descriptors_flat(start):
    server, total = start(), int(os.environ.get("REQUESTS", 10_000))
    job = server.job(X)
    mix = [
        (post("/quantize?response=blob", X), 200),
        (post("/quantize?response=blob&scheme=q4_0", pack({"w": weights(8, 256)})), 200),
        (post("/quantize?dry_run=1", b'{"data": [[1, 2]]}'), 200),
        (post("/quantize?shceme=int8", X), 400),
        (post("/quantize", X[:-9]), 400),
        (post("/quantize", b"no tensor at all"), 415),
        (post("/quantize", b'{"data": [[1], [2, 3]]}'), 422),
        (get(job["result"]["url"]), 200),
        (get("/jobs?limit=2"), 200),
        (get("/jobs/none"), 404),
    ] * 5 + [
        (post("/quantize", X), 200),
        (post("/quantize?async=1", X), 202),
        (post("/quantize?async=1", X, "Idempotency-Key: k"), 202),
        (get("/metrics"), 200),
    ]
    connections, samples, waits = [server.connect() for _ in range(256)], [], []

    def probe():
        while len(samples) < 5 and connections:
            began = time.monotonic()
            waits.append((server.get("/healthz").status_code, time.monotonic() - began))
            time.sleep(0.05)

    with ThreadPoolExecutor(1) as pool:
        probing = pool.submit(probe)
        try:
            for _ in range(5):
                drive(connections, mix, total // 5)
                until(
                    lambda: (
                        server.metric("quantd_jobs_queued") + server.metric("quantd_jobs_running")
                        == 0
                    )
                )
                samples.append(
                    [
                        server.metric(f"process_{name}")
                        for name in ("resident_memory_bytes", "open_fds")
                    ]
                )
        finally:
            while connections:
                connections.pop().close()
        probing.result()
    print(f"\nRSS and descriptors: {samples}; the slowest /healthz: {max(waits)[1]:.3f} s")
    assert {status for status, _ in waits} == {200}
    assert samples[-1][1] <= samples[0][1] + 8
    assert SANITIZED or samples[-1][0] <= samples[1][0] + (16 << 20)
