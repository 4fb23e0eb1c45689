"""What a cluster's queue costs, and what a second worker gains. The engines run on this machine."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from bench.timing import print_table, standard_tensor
from harness.cluster import Cluster
from harness.engines import Postgres, Seaweed
from harness.files import FLOATS, body_of
from harness.server import pause, stat_fields, submit

DEPTHS = 100, 100_000
ROUNDS, ROUND = 15, 100
ONE_THREAD = "--workers", 1, "--threads", 1, "--lease", "30s"
# Copies of the newest waiting job, which are as good as jobs that were sent.
FILL = """
INSERT INTO quantd.jobs (created, expires, id, status, summary, request, owner, crashes)
SELECT created + n, 0, fresh, status, replace(summary, id, fresh), request, owner, 0
FROM (SELECT * FROM quantd.jobs WHERE status = 'queued' ORDER BY created DESC LIMIT 1) newest,
  (SELECT n, md5(random()::text) AS fresh
   FROM generate_series(1, {depth} - (SELECT queued FROM quantd.load)) n) copies;
SELECT pg_sleep(0.1)
"""


def cpu_seconds(*servers: Any) -> float:
    """Of these processes and their children, living or not."""
    ids, ticks = {server.process.pid for server in servers}, 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(FileNotFoundError, ProcessLookupError):
            fields = stat_fields(stat)
            if ids & {int(stat.parent.name), int(fields[1])}:
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def ended(api: Any) -> list[float]:
    """When the newest finished jobs ended, oldest first."""
    jobs = api.get("/jobs?status=succeeded&limit=1000").json()["jobs"]
    return sorted(datetime.fromisoformat(job["finished_at"]).timestamp() for job in jobs)


class Bench:
    def __init__(self, folder: Path, seaweed: Any, postgres: Any) -> None:
        self.folder, self.seaweed, self.postgres = folder, seaweed, postgres
        self.flags = *ONE_THREAD, "--file-root", folder, "--max-queue", 2 * max(DEPTHS)
        self.small = body_of(standard_tensor()[0, :1024])
        (folder / "small").write_bytes(self.small)

    @contextmanager
    def cluster(self, workers: int, *flags: str) -> Iterator[list[Any]]:
        """An api replica, and then the workers."""
        with Cluster(self.folder, self.seaweed, self.postgres) as made:
            yield [made.start(role, *self.flags, *flags) for role in ["api"] + ["worker"] * workers]

    def dry_job(self, api: Any) -> Any:
        """It has nothing to store and next to nothing to compute, and so costs only the queue."""
        return submit(api, source=f"file://{self.folder}/small", dry_run=True)

    def depth_round(self, api: Any, worker: Any, depth: int) -> list[float]:
        """Seconds for each job that is sent, each that is run, and each listing."""
        pause(worker.process.pid)
        self.dry_job(api)
        api.stores.database.sql(FILL.format(depth=depth))
        sending = seconds_of(lambda: [self.dry_job(api) for _ in range(ROUND)])
        listing = seconds_of(lambda: [api.get("/jobs?limit=10") for _ in range(ROUND)])
        began = time.time()
        worker.process.send_signal(signal.SIGCONT)
        while len(times := [each for each in ended(api) if each > began]) <= ROUND // 2:
            time.sleep(0.3)
        pause(worker.process.pid)
        return [sending / ROUND, (times[ROUND // 2] - times[0]) / (ROUND // 2), listing / ROUND]

    def depths(self) -> Iterator[list[str]]:
        with self.cluster(1) as shallow, self.cluster(1) as deep:
            pairs = list(zip((shallow, deep), DEPTHS, strict=True))
            rounds = [
                [self.depth_round(api, worker, depth) for (api, worker), depth in pairs]
                for _ in range(ROUNDS)
            ]
            for _, worker in shallow, deep:
                worker.process.send_signal(signal.SIGCONT)
        for i, name in enumerate(
            ["Accepting a job", "Claiming and ending a job", "Listing ten jobs"]
        ):
            few, many = (median(each[side][i] for each in rounds) for side in (0, 1))
            yield [name, f"{few * 1e3:.2f}", f"{many * 1e3:.2f}", f"{many / few:.2f}"]

    def crowd(self, workers: int) -> list[str]:
        """Jobs come one after another, so that all the workers are idle and hear of each."""
        with self.cluster(workers) as (api, *rest):
            time.sleep(2)
            before = cpu_seconds(self.postgres)
            time.sleep(10)
            idle = (cpu_seconds(self.postgres) - before) / 10
            engines = self.postgres, self.seaweed
            start, count = [cpu_seconds(engine) for engine in engines], 1000
            seconds = seconds_of(lambda: [api.job(self.small) for _ in range(count)])
            spent = [cpu_seconds(engine) - at for engine, at in zip(engines, start, strict=True)]
            sessions = api.stores.value(
                "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'quantd'"
            )
        costs = idle, seconds / count, (spent[0] - idle * seconds) / count, spent[1] / count
        return [str(len(rest)), sessions, *(f"{cost * 1e3:.1f}" for cost in costs)]

    def batch(
        self, workers: int, count: int, body: bytes, options: dict[str, str], *flags: str
    ) -> list[float]:
        """Seconds from the workers' start to the last end; and each part's CPU seconds in them."""
        with self.cluster(workers, *flags) as (api, *rest):
            for worker in rest:
                pause(worker.process.pid)
            jobs = [submit(api, body, **options) for _ in range(count)]
            os.sync()
            parts = rest, [self.seaweed], [self.postgres], [api]
            before = [cpu_seconds(*part) for part in parts]
            began = time.time()
            for worker in rest:
                worker.process.send_signal(signal.SIGCONT)
            assert all(api.finished(job)["status"] == "succeeded" for job in jobs)
            spent = [cpu_seconds(*part) - at for part, at in zip(parts, before, strict=True)]
            seconds = ended(api)[-1] - began
            for job in jobs:
                api.delete(f"/jobs/{job['id']}")
        return [seconds, *spent]

    def scaling(self) -> Iterator[list[str]]:
        body = body_of({"w": standard_tensor().astype(FLOATS["bf16"])})
        (self.folder / "large").write_bytes(body)
        # The last makes the workers slow, so that the store's work leaves them the cores.
        ways: dict[str, tuple[int, bytes, dict[str, str], list[str]]] = {
            "`file://`": (24, b"", {"source": f"file://{self.folder}/large"}, []),
            "Uploaded": (24, body, {}, []),
            "Uploaded, `--isa scalar`": (8, body, {}, ["--isa", "scalar"]),
        }
        for name, (count, data, source, flags) in ways.items():
            options = source | {"scheme": "q4_k"}
            rounds = [
                [self.batch(n, count, data, options, *flags) for n in (1, 2)] for _ in range(3)
            ]
            one, two = (min(each[side] for each in rounds) for side in (0, 1))
            ratios = [alone[0] / paired[0] for alone, paired in rounds]
            gain = f"{one[0] / two[0]:.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
            yield [
                name,
                str(count),
                f"{one[0]:.2f}",
                f"{two[0]:.2f}",
                gain,
                *(f"{s:.2f}" for s in two[1:]),
            ]


def run() -> None:
    with (
        TemporaryDirectory() as folder,
        Seaweed() as seaweed,
        Postgres(max_connections=600) as postgres,
    ):
        bench = Bench(Path(folder), seaweed, postgres)
        print_table(
            "The queue: ms for each, by the jobs that wait",
            ["Operation", *(f"{depth:,} waiting" for depth in DEPTHS), "Ratio"],
            bench.depths(),
        )
        print_table(
            "Idle workers, and waiting jobs of 4 KiB: ms",
            [
                "Workers",
                "Connections",
                "PostgreSQL's CPU time in each idle second",
                "Time for a job",
            ]
            + ["PostgreSQL's CPU time for a job", "SeaweedFS's CPU time for a job"],
            map(bench.crowd, (1, 10, 100)),
        )
        print_table(
            "Jobs of 4096 x 4096 bf16 to q4_k: seconds, and with two workers CPU seconds",
            ["Input", "Jobs", "One worker", "Two workers", "Gain"]
            + ["Workers' CPU", "SeaweedFS's CPU", "PostgreSQL's CPU", "`api`'s CPU"],
            bench.scaling(),
        )
