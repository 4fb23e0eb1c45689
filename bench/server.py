"""A fresh server on loopback, for the benchmarks that time whole requests."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx

THREADS = int(os.environ.get("THREADS", len(os.sched_getaffinity(0))))


class Server(httpx.Client):
    pid: int

    def quantize(self, source: Path, **options: Any) -> Any:
        """The finished job. Its result is on disk."""
        reply = self.post("/quantize", json={"source": f"file://{source}"} | options)
        assert reply.is_success, reply.text
        return reply.json()

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.pid}/stat").read_text().split()[13:15]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def peak_memory(self) -> int:
        return int(Path(f"/proc/{self.pid}/status").read_text().split("VmHWM:")[1].split()[0]) << 10


@contextmanager
def serving(*flags: object) -> Iterator[Server]:
    with TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        command = [
            os.environ.get("QUANTD", "build/quantd"),
            "--listen",
            "127.0.0.1:0",
            "--data-dir",
            f"{folder}/data",
            *map(str, flags),
        ]
        with subprocess.Popen(command, stderr=log) as process:
            try:
                while not (
                    lines := [
                        line
                        for line in Path(log.name).read_text().split("\n")[:-1]
                        if '"listening"' in line
                    ]
                ):
                    assert process.poll() is None, Path(log.name).read_text()
                    time.sleep(0.01)
                with Server(
                    base_url=json.loads(lines[0])["url"], timeout=3 * 3600, trust_env=False
                ) as server:
                    server.pid = process.pid
                    yield server
            finally:
                process.terminate()
