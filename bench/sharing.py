"""What one key's work costs another's small requests, and what a calibration takes."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from bench.samples import FORTUNES, SMALL_MODEL, copy_model, fortunes
from bench.timing import print_table, standard_tensor
from harness.cluster import Cluster
from harness.engines import Postgres, Seaweed
from harness.files import body_of, hollow
from harness.server import Server, listed, ok, submit, until, using

REQUESTS, PAUSE, SECONDS = 2000, 0.002, 12
SMALL = b'{"data": [1, 2]}'
PATHS = "/quantize", "/quantize?response=blob"  # the first syncs its result to disk
Load = Callable[[Any], object]


def latencies(server: Any, goes_on: Callable[[int], bool]) -> list[float]:
    """Of the second key's requests, in milliseconds. They take turns at PATHS."""
    connection = HTTPConnection(server.address)
    times: list[float] = []
    while goes_on(len(times)):
        time.sleep(PAUSE)
        start = time.perf_counter()
        connection.request("POST", PATHS[len(times) % 2], SMALL, {"Authorization": "Bearer second"})
        reply = connection.getresponse()
        assert reply.read() and reply.status == 200
        times.append(1e3 * (time.perf_counter() - start))
    connection.close()
    return times


def heavy_jobs(server: Any) -> None:
    body = body_of(standard_tensor()[:1024])
    for _ in range(100):
        submit(server, body, scheme="uint4", group_size=2, method="mse")


def long_jobs(server: Any, folder: Path) -> None:
    """One for each worker and more. They are stopped long before their end."""
    source = f"file://{hollow(folder / 'hollow', 1 << 21)}"
    for _ in range(4):
        submit(server, source=source, scheme="uint1", granularity="tensor")


def job_with_text(server: Any, folder: Path) -> None:
    options = {"format": "gguf", "scheme": "q4_k_m", "text": f"file://{folder}/text"}
    submit(server, source=f"file://{folder}/model", **options)


def for_a_while(server: Any) -> list[float]:
    end = time.monotonic() + SECONDS
    return latencies(server, lambda count: count < REQUESTS and time.monotonic() < end)


def beside(server: Any, load: Load) -> list[str]:
    idle = for_a_while(server)
    load(server)
    until(lambda: listed(server, "running"))
    busy = for_a_while(server)
    assert listed(server, "running"), "the load ended before the measurement"
    cells = []
    for path in range(len(PATHS)):
        alone, loaded = (np.percentile(times[path::2], 99) for times in (idle, busy))
        cells += [f"{alone:.2f}", f"{loaded:.2f}", f"{loaded / alone:.1f}x"]
    return cells


class Bench:
    def __init__(self, folder: Path, seaweed: Any, postgres: Any) -> None:
        self.folder, self.engines = folder, (seaweed, postgres)
        (folder / "keys").write_text("first\nsecond")
        (folder / "text").write_text(fortunes(FORTUNES, 60_000))
        copy_model(SMALL_MODEL, folder / "model")
        self.flags = "--api-keys-file", folder / "keys", "--file-root", folder, "--max-disk", "9TB"

    @contextmanager
    def server(self, in_cluster: bool = False) -> Iterator[Any]:
        with TemporaryDirectory() as scratch, ExitStack() as stack:
            if in_cluster:
                cluster = stack.enter_context(Cluster(Path(scratch), *self.engines))
                server = cluster.start("api", *self.flags, "--lease", "30s")
                cluster.start("worker", *self.flags, "--lease", "30s")
            else:
                server = Server(Path(scratch), *self.flags, "--drain-time", "1ms")
                stack.callback(server.stop)
            yield using(server, "first")

    def latency_rows(self) -> Iterator[list[str]]:
        loads: dict[str, Load] = {
            "100 heavy jobs": heavy_jobs,
            "4 jobs that read 8 TiB each": partial(long_jobs, folder=self.folder),
            "A job with `text`": partial(job_with_text, folder=self.folder),
        }
        for place in "One server", "Cluster":
            for name, load in loads.items():
                with self.server(place == "Cluster") as server:
                    yield [place, name, *beside(server, load)]

    def stall_rows(self) -> Iterator[list[str]]:
        batch = {"tensors": {f"n{i}": [1, 2] for i in range(1000)}}
        with self.server() as server, ThreadPoolExecutor(1) as pool:
            url = server.send(b"", "/calibrations").headers["Location"]
            for name, send in {
                "A batch of 1,000 names": partial(server.post, url, json=batch),
                "Its `DELETE`": partial(server.delete, url),
            }.items():
                reply = pool.submit(send)
                times = latencies(server, lambda count: count < 10 or not reply.done())  # noqa: B023
                seconds = ok(reply.result()).elapsed.total_seconds()
                yield [name, f"{1e3 * seconds:.0f}", f"{max(times):.1f}"]

    def example_rows(self) -> Iterator[list[str]]:
        """examples/to_llama_cpp.py, which is also run as if it asked for histograms."""
        (self.folder / "sample").write_text(fortunes(FORTUNES[:1], 7000))
        example = Path("examples/to_llama_cpp.py").read_text()
        for histogram in False, True:
            program = example.replace("histogram=False", f"histogram={histogram}")
            arguments = "model", "out.gguf", "--text", "sample"
            with self.server() as server:
                env = {"QUANTD_URL": server.url, "QUANTD_API_KEY": "first"}
                env["PYTHONPATH"] = str(Path("python").resolve())
                command, most = [sys.executable, "-W", "ignore", "-c", program, *arguments], 0
                with subprocess.Popen(command, cwd=self.folder, env=env, stdout=sys.stderr) as run:
                    while run.poll() is None:
                        files = server.data.glob("jobs.sqlite*")
                        most = max(most, sum(path.stat().st_size for path in files))
                        time.sleep(0.01)
                assert run.returncode == 0
                yield [str(histogram).lower(), f"{server.peak_memory() >> 20}", f"{most >> 20}"]


def run() -> None:
    with TemporaryDirectory() as folder, Seaweed() as seaweed, Postgres() as postgres:
        bench = Bench(Path(folder), seaweed, postgres)
        print_table(
            "A small request beside another key's work: p99, in ms",
            [
                "Where",
                "Beside",
                "Stored, idle",
                "Stored",
                "Of idle",
                "Blob, idle",
                "Blob",
                "Of idle",
            ],
            bench.latency_rows(),
        )
        print_table(
            "A small request beside a calibration: ms",
            ["Request", "Its time", "The slowest small request meanwhile"],
            bench.stall_rows(),
        )
        print_table(
            f"The activations of {SMALL_MODEL} as importance: MiB at the peak",
            ["`histogram`", "The server's memory", "The database's files"],
            bench.example_rows(),
        )
