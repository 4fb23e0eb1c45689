"""A fresh server on loopback, for the benchmarks that time whole requests."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx

from harness import server as harness

THREADS = int(os.environ.get("THREADS", len(os.sched_getaffinity(0))))


class Server(httpx.Client):
    def __init__(self, started: Any) -> None:
        super().__init__(base_url=started.url, timeout=3 * 3600, trust_env=False)
        self.pid: int = started.process.pid
        self.peak_memory: Callable[[], int] = started.peak_memory

    def quantize(self, source: Path, **options: Any) -> Any:
        """The finished job. Its result is on disk."""
        reply = self.post("/quantize", json={"source": f"file://{source}"} | options)
        assert reply.is_success, reply.text
        return reply.json()

    def cpu_seconds(self) -> float:
        user, system = Path(f"/proc/{self.pid}/stat").read_text().split()[13:15]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@contextmanager
def serving(*flags: object) -> Iterator[Server]:
    with TemporaryDirectory() as folder:
        started = harness.Server(Path(folder), *flags)
        try:
            with Server(started) as server:
                yield server
        finally:
            started.stop()
