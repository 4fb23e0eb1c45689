"""Limits from both sides, with the server's memory capped."""

import os
import resource
import struct
from contextlib import suppress

import numpy as np
import pytest

from support import archives, files
from support.server import head, ok, read_reply, refused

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


def test_the_cost_of_a_checkpoint_is_linear_in_its_tensors(capped):
    server, most, costs = capped(), int(os.environ.get("TENSORS", 30_000)), []
    for count in most // 10, most:
        before = server.metric("process_cpu_seconds_total")
        assert len(server.job({f"t{i}": ONE for i in range(count)})["tensors"]) == count
        costs.append(server.metric("process_cpu_seconds_total") - before)
    print(f"\nCPU seconds: {costs}; peak memory: {server.peak_memory() >> 20} MiB")
    assert costs[1] < 40 * costs[0]
