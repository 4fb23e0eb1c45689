"""Three replicas work through async jobs while they are killed and paused and PostgreSQL restarts.
$JOBS is how many, and each hundred of them meets one fault."""

import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count, cycle

import httpx

from harness.cluster import LEASE
from harness.files import npy, weights
from harness.server import as_query, ok, settles, until

JOBS, ROUND = int(os.environ.get("JOBS", 1000)), 100
KINDS = [
    (npy(weights(*shape, seed=seed)), options)
    for seed in range(10)
    for shape, options in [((256, 1024), {"scheme": "q4_k"}), ((256, 64), {"method": "entropy"})]
]
# PostgreSQL's own record of who claimed each job, and of each write that ended one.
HISTORY = """
CREATE TABLE history (job text, status text, holder text, replica text);
CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO public.history
    VALUES (NEW.id, NEW.status, NEW.holder, current_setting('application_name'));
    RETURN NULL;
END $$;
CREATE TRIGGER claims AFTER UPDATE ON quantd.jobs FOR EACH ROW
WHEN (OLD.status = 'queued' AND NEW.status = 'running') EXECUTE FUNCTION record();
CREATE TRIGGER ends AFTER INSERT OR UPDATE ON quantd.jobs FOR EACH ROW
WHEN (NEW.status NOT IN ('queued', 'running')) EXECUTE FUNCTION record();
"""


@contextmanager
def pool(threads):
    """After a failure, what it has not begun is dropped."""
    made = ThreadPoolExecutor(threads)
    try:
        yield made
    finally:
        made.shutdown(cancel_futures=True)


class Chaos:
    """Each fault returns how many jobs were running where it struck."""

    def __init__(self, cluster):
        self.cluster, self.names, self.retries = cluster, count(), []
        self.live = dict(self.start() for _ in range(3))
        self.replicas = list(self.live.values())

    def start(self):
        name = f"replica-{next(self.names)}"
        flags = "--workers", 2, "--threads", 1, "--isa", "scalar", "--max-attempts", 100
        return name, self.cluster.start("all", *flags, env={"PGAPPNAME": name})

    def holders(self):
        """A replica's name for each running job."""
        return self.cluster.database.sql(
            "SELECT replica FROM history JOIN quantd.jobs USING (holder)"
            " WHERE jobs.status = 'running'"
        )

    def victim(self):
        busy = [name for name in self.holders() if name in self.live]
        return random.choice(busy or list(self.live))

    def kill(self):
        name = self.victim()
        self.live.pop(name).stop(signal.SIGKILL)
        hit = self.holders().count(name)
        self.live.update([self.start()])
        self.replicas = list(self.live.values())
        return hit

    def pause(self, meanwhile=lambda: None):
        name = self.victim()
        with self.live[name].paused():
            hit = self.holders().count(name)
            meanwhile()
            time.sleep(LEASE)  # the fault itself, also for a replica that holds no job
            until(lambda: name not in self.holders())
        return hit

    def restart(self, how=None):
        hit = len(self.holders())
        self.cluster.database.engine.restart(how)
        return hit

    def crash(self):
        return self.restart(signal.SIGQUIT)

    def pause_and_crash(self):
        return self.pause(self.crash)

    def ask(self, http, method, path, **keywords):
        """As a client behind a load balancer would: again, on no answer or a 503."""

        def attempt():
            with suppress(httpx.TransportError):
                reply = http.request(method, random.choice(self.replicas).url + path, **keywords)
                if reply.status_code != 503:
                    return ok(reply)
            self.retries.append(path)
            time.sleep(0.1)

        return until(attempt, 120)


def test_every_accepted_job_ends_once_with_the_bytes_of_one_machine(cluster, server):
    expected = [server.blob(body, **options) for body, options in KINDS]
    chaos, faults, hits = Chaos(cluster), Counter(), Counter()
    cluster.database.sql(HISTORY)
    plan = cycle([chaos.kill, chaos.pause, chaos.restart, chaos.pause_and_crash, chaos.crash])

    def submit(number):
        body, options = KINDS[number % len(KINDS)]
        query, key = as_query(options | {"async": True}), {"Idempotency-Key": str(number)}
        reply = chaos.ask(http, "POST", "/quantize", content=body, params=query, headers=key)
        return reply.json()["id"]

    def collect(number, submitted):
        def ended():
            job = chaos.ask(http, "GET", f"/jobs/{submitted.result()}?wait=1").json()
            return job["finished_at"] and job

        job = until(ended, 180)
        assert job["status"] == "succeeded", job
        is_right = (
            chaos.ask(http, "GET", job["result"]["url"]).content == expected[number % len(KINDS)]
        )
        assert is_right, job["id"]
        return job

    with (
        httpx.Client(timeout=LEASE, trust_env=False) as http,
        pool(8) as senders,
        pool(4) as readers,
    ):
        collected = []
        for first, fault in zip(range(0, JOBS, ROUND), plan, strict=False):
            sent = {
                number: senders.submit(submit, number) for number in range(first, first + ROUND)
            }
            collected += [readers.submit(collect, *each) for each in sent.items()]
            sent[first + ROUND // 2].result()
            faults[fault.__name__] += 1
            hits[fault.__name__] += fault()
        jobs = [each.result() for each in collected]
        # What clients were told in the midst of it is still so.
        assert jobs == [chaos.ask(http, "GET", f"/jobs/{job['id']}").json() for job in jobs]

    for replica in chaos.replicas:  # one that was paused may still be at a request
        replica.stop()
    ids, sql = sorted(job["id"] for job in jobs), cluster.database.sql
    assert len(set(ids)) == JOBS and sorted(sql("SELECT id FROM quantd.jobs")) == ids
    assert sorted(sql("SELECT job FROM history WHERE status <> 'running'")) == ids
    assert max(Counter(event["job"] for event in cluster.events("job")).values()) == 1
    assert cluster.value("SELECT queued, running FROM quantd.load") == "0|0"

    orphans = len(cluster.objects()) - JOBS
    reruns = len(sql("SELECT job FROM history WHERE status = 'running'")) - JOBS
    lost = len(cluster.events("lease_lost"))
    print(
        f"\n{JOBS} jobs each ended once; {reruns} attempts were repeated, {lost} lost leases were"
        f" noticed, {len(chaos.retries)} requests were retried, {orphans} orphans await the sweep"
    )
    for name, times in faults.items():
        print(f"{name}: {times} times, with {hits[name]} jobs running")
    assert hits["kill"] and hits["pause"] and hits["restart"] + hits["crash"] and reruns and lost

    sweeper = chaos.start()[1]
    sql("UPDATE quantd.blobs SET due = 0")
    until(lambda: not sql("SELECT name FROM quantd.blobs WHERE due = 0"), 120)
    # The sweeper postpones a batch's rows before it removes their objects, so the rows only show
    # that it has taken up every object.
    results = [f"{id}.result" for id in ids]
    settles(cluster.objects, results, 120)
    sweeper.stop()
    assert cluster.objects() == results
