"""The source differs from one attempt to the next, so a result tells which worker made it."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from harness.cluster import LEASE
from harness.engines import unread_bytes
from harness.files import npy, weights
from harness.server import listed, settles, submit, until
from support.remote import Held

STALE, FRESH = weights(64, 256), weights(64, 256, seed=1)


@pytest.fixture
def begun(cluster, remote):
    """An api replica, a worker, and a job that it is in the middle of."""
    api, worker, held = cluster.start("api"), cluster.start("worker"), Held(npy(STALE))
    job = submit(api, source=remote.add("/w", held))
    until(held.reached.is_set)
    return api, worker, held, job


@pytest.mark.parametrize("stage", ["downloading", "storing"])
@pytest.mark.parametrize("wakes", ["during the next attempt", "after it"])
def test_a_worker_paused_past_its_lease_publishes_and_removes_nothing(
    cluster, seaweed, remote, server, begun, stage, wakes
):
    api, loser, stale, job = begun
    fresh = Held(npy(FRESH))
    remote.add("/w", fresh)
    with ExitStack() as pause:
        if stage == "storing":
            with seaweed.frozen():
                stale.release()
                # Only the upload of the result, a byte for each value, is this large.
                port = seaweed.ports["s3.port"]
                until(lambda: any(count > STALE.size for count in unread_bytes(port)))
                pause.enter_context(loser.paused())
        else:
            pause.enter_context(loser.paused())
            stale.release()
        winner = cluster.start("worker")
        until(fresh.reached.is_set)
        if wakes == "after it":
            fresh.release()
            api.finished(job)
    assert until(lambda: loser.events("lease_lost"))[0]["job"] == job["id"]
    loser.stop()
    fresh.release()
    assert api.result(api.finished(job)) == server.blob(FRESH)
    assert len(until(lambda: winner.events("job"))) == 1 and not loser.events("job")
    cluster.database.sql("UPDATE quantd.blobs SET due = 0")
    settles(cluster.objects, [f"{job['id']}.result"])
    assert api.result(api.finished(job)) == server.blob(FRESH)


def test_a_job_that_outlasts_many_leases_is_run_once(cluster, remote, server, begun):
    api, _, held, job = begun
    cluster.start("worker")
    assert api.get(f"/jobs/{job['id']}", params={"wait": 2 * LEASE}).json()["status"] == "running"
    held.release()
    assert api.result(api.finished(job)) == server.blob(STALE) and len(remote.asked()) == 1


@pytest.mark.parametrize("how, crashes", [(signal.SIGTERM, "0"), (signal.SIGKILL, "1")])
def test_another_worker_takes_over_and_only_a_crash_counts(
    cluster, remote, server, begun, how, crashes
):
    api, worker, _, job = begun
    remote.add("/w", npy(FRESH))
    cluster.start("worker")
    worker.stop(how)
    assert api.result(api.finished(job)) == server.blob(FRESH)
    assert cluster.value("SELECT crashes FROM quantd.jobs") == crashes


def test_a_job_whose_worker_died_can_be_cancelled(begun):
    api, worker, _, job = begun
    worker.stop(signal.SIGKILL)
    assert api.delete(f"/jobs/{job['id']}").json()["status"] == "cancelled"


def test_a_waiting_job_is_cancelled_when_its_replica_dies(cluster):
    one, other = cluster.start("api"), cluster.start("api")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(one.send, FRESH)
        [job] = until(lambda: listed(other, "queued"))
        one.process.kill()
        assert isinstance(waiting.exception(), httpx.TransportError)
    one.stop(signal.SIGKILL)
    assert other.finished(job)["status"] == "cancelled"
    until(lambda: not cluster.objects())


def test_time_without_the_database_counts_against_no_lease(cluster, postgres, begun):
    api, worker, held, job = begun
    api.get(f"/jobs/{job['id']}", params={"wait": LEASE})
    with worker.paused():  # so that all the others have their say before it renews
        with postgres.frozen():
            time.sleep(LEASE + 1)  # the outage, which outlasts the lease
        cluster.start("api")
        until(lambda: cluster.value("SELECT lease < quantd.clock() FROM quantd.jobs") == "t")
        time.sleep(0.3)  # a chance to take the job, which must change no state
    held.release()
    assert api.finished(job)["status"] == "succeeded"
    assert cluster.value("SELECT crashes FROM quantd.jobs") == "0"


def test_a_replica_that_slept_through_an_outage_takes_no_job(cluster, postgres, begun):
    api, worker, held, job = begun
    api.get(f"/jobs/{job['id']}", params={"wait": LEASE})
    with worker.paused():
        with api.paused(), postgres.frozen():
            time.sleep(LEASE + 1)  # the outage, which outlasts the lease
        time.sleep(LEASE / 2)  # two beats, in which the api replica must change no state
    held.release()
    assert api.finished(job)["status"] == "succeeded"
    assert cluster.value("SELECT crashes FROM quantd.jobs") == "0"


def test_a_job_that_this_version_cannot_read_fails_with_the_cause(cluster):
    api = cluster.start("api")
    job = submit(api, FRESH, scheme="int4")
    cluster.database.sql("UPDATE quantd.jobs SET request = replace(request, 'int4', 'novel')")
    cluster.start("worker")
    until(lambda: listed(api, "failed"))
    assert "novel" in api.finished(job)["error"]["detail"]
    until(lambda: not cluster.objects())
