"""Limits from both sides, with the server's memory capped."""

import os
import resource
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import pytest

from harness import files
from harness.server import head, listed, ok, read_reply, refused, submit, until
from support import archives

ONE = np.ones((1, 32), "f4")


@pytest.fixture
def capped(start):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    return lambda *flags: start("--workers", 2, "--threads", 2, *flags, preexec_fn=cap)


def status_of(server, request):
    with server.connect() as connection:
        with suppress(ConnectionError):
            connection.sendall(request)
        return read_reply(connection)[0]


def test_sizes_of_requests(capped):
    server, body = capped("--max-upload", "64MiB", "--max-disk", "100MiB"), files.npy(ONE)
    for _ in range(3):  # each leaves a result of 16 MiB
        ok(server.send(bytes(64 << 20), dtype="f32", shape="4096,4096"))
    assert status_of(server, head("/quantize", 1 << 50)) == 413
    assert status_of(server, head("/quantize", 60 << 20)) == 507
    for size, status in (250 << 10, 200), (16 << 20, 431):
        assert status_of(server, head("/quantize", len(body), "X: " + "x" * size) + body) == status
    ok(server.send(b"[" + b"1," * ((8 << 20) - 2) + b"1]", response="blob"))
    assert status_of(server, head("/quantize", 60 << 20, "Content-Type: application/json")) == 413


def test_shapes_of_inputs(capped):
    server = capped()
    ok(server.send(b"[" * 16 + b"1" + b"]" * 16))
    refused(server.send(b"[" * 1_000_000 + b"1" + b"]" * 1_000_000), 400, "invalid_json")
    deep = {"w": {"dtype": "F32", "shape": [1] * 100_000, "data_offsets": [0, 4]}}
    assert server.send(files.framed(deep, bytes(4))).is_client_error
    ok(server.send_files({f"{i}.npy": ONE for i in range(1000)}))
    refused(server.send_files({f"{i}.npy": ONE for i in range(5000)}), 413, "too_large")
    zeros = archives.npz({"w": np.zeros((4096, 4096), "f4")})
    ok(server.send(zeros, response="blob"))
    assert server.send(archives.with_entry(zeros, 24, "<I", 0xFFFF_FFF0)).is_client_error
    assert server.send(struct.pack("<4sIQQ", b"GGUF", 3, 1 << 40, 0) + bytes(64)).is_client_error
    ok(server.send(ONE))


def filled(item, before=b"[", after=b"]"):
    """Just under 16 MiB of JSON."""
    return before + b",".join([item] * (((16 << 20) - 64) // (len(item) + 1))) + after


def test_json_of_any_shape_fits_in_memory(capped):
    server = capped()
    ok(server.send(filled(b"[1]"), granularity="tensor", response="blob"))
    bodies = {
        filled(b"[]"): 422,
        filled(b"{}"): 413,
        filled(b"{}", b'{"data": [1], "rules": "[', b']"}'): 413,
        filled(b"{}", b'{"data": [1], "exclude": "[', b']"}'): 413,
        filled(b'{"":{"":{}}}', b'{"data": [1], "exclude": [', b"]}"): 413,
        filled(b"{}", b"[1\0,"): 400,
        filled(b"1", b'{"data": [1], "scales": [', b"]}"): 413,
    }
    with ThreadPoolExecutor(len(bodies)) as pool:
        assert [reply.status_code for reply in pool.map(server.send, bodies)] == [*bodies.values()]
    assert server.peak_memory() < 400 << 20


def test_options_that_a_restart_could_not_read_are_not_accepted(capped):
    fields = {"async": "true", "exclude": "a," * 1_300_000}
    fields["rules"] = "[" + ",".join(['{"match":"a"}'] * 50_000) + "]"
    reply = capped().post("/quantize", data=fields, files={"file": files.npy(ONE)})
    refused(reply, 413, "too_large", "cannot be stored")


def test_the_queue(capped, tmp_path, endless):
    most = int(os.environ.get("QUEUE", 200))
    flags = "--file-root", tmp_path, "--max-disk", "1TB", "--drain-time", "100ms"
    server = capped("--max-queue", most, *flags)
    for _ in range(2):
        submit(server, **endless)
    until(lambda: len(listed(server, "running")) == 2)
    queued = [submit(server, **endless) for _ in range(most)]
    for _ in range(300):
        refused(server.send(ONE), 429, "queue_full")
    ok(server.delete(f"/jobs/{queued[0]['id']}"))
    ok(server.send(ONE))


def test_connections(capped):
    most = int(os.environ.get("CONNECTIONS", 100))
    server = capped("--max-connections", most)
    with ExitStack() as stack:
        held = [stack.enter_context(server.connect()) for _ in range(most)]
        for connection in held:
            connection.sendall(head("/nothing", 0, "X: " + "x" * (200 << 10)))
            assert read_reply(connection)[0] == 404
        for _ in range(2):  # more than are accepted at once
            surplus = [stack.enter_context(server.connect()) for _ in range(400)]
        assert status_of(server, head("/quantize", 0)) == 503
        assert surplus[0].recv(1) == b""
        held[0].sendall(head("/nothing", 0))
        assert read_reply(held[0])[0] == 404
    until(lambda: server.send(ONE).is_success)


def test_slow_clients(capped):
    server, body = capped("--idle-timeout", "2s", "--min-rate", 100), files.npy(ONE.repeat(64, 0))
    with ExitStack() as stack:
        slow = [stack.enter_context(server.connect()) for _ in range(100)]
        steady = stack.enter_context(server.connect())
        for connection in slow:
            connection.sendall(head("/quantize", 8 << 20))
        steady.sendall(head("/quantize", len(body)))
        for at in range(0, len(body), 256):  # some 1,700 bytes a second, against 7
            steady.sendall(body[at : at + 256])
            for connection in slow:
                with suppress(ConnectionError):
                    connection.send(b"x")
            time.sleep(0.15)
        assert read_reply(steady)[0] == 200
    until(lambda: server.metric("quantd_slow_clients_total") >= len(slow))
    until(lambda: len(server.stored_files()) == 1)


def test_the_cost_of_a_checkpoint_is_linear_in_its_tensors(capped):
    server, most, costs = capped(), int(os.environ.get("TENSORS", 30_000)), []
    for count in most // 10, most:
        before = server.metric("process_cpu_seconds_total")
        assert len(server.job({f"t{i}": ONE for i in range(count)})["tensors"]) == count
        costs.append(server.metric("process_cpu_seconds_total") - before)
    print(f"\nCPU seconds: {costs}; peak memory: {server.peak_memory() >> 20} MiB")
    assert costs[1] < 40 * costs[0]
