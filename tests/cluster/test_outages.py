"""A lost engine gives 503, and its return is enough."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.engines import Database
from harness.files import npy, weights
from harness.server import listed, ok, pause, refused, submit, until
from support.remote import Held

X = weights(1100, 1000)


def unavailable(reply):
    refused(reply, 503, "unavailable")
    assert "Retry-After" in reply.headers


@pytest.mark.parametrize("fault", ["stopped", "frozen"])
@pytest.mark.parametrize("name", ["postgres", "seaweed"])
def test_a_lost_engine_fails_requests_and_no_job(request, cluster, remote, server, name, fault):
    engine, held = request.getfixturevalue(name), Held(npy(X))
    # With one attempt, an outage that counted as a crash would fail the job.
    flags = "--network-timeout", "6s", "--workers", 1, "--max-attempts", 1
    api, worker = (cluster.start(role, *flags) for role in ("api", "worker"))
    done, calibration = api.job(X), f"/calibrations/{api.job(X[0], '/calibrations')['id']}"
    running = submit(api, source=remote.add("/held", held))
    until(held.reached.is_set)
    queued = submit(api, X)
    asks = [lambda: api.get(done["result"]["url"]), lambda: api.send(X, async_=True)]
    if name == "postgres":
        asks += [lambda url=url: api.get(url) for url in ("/jobs", calibration)]
        asks += [lambda: api.send(X[0], calibration), lambda: api.get(f"/jobs/{queued['id']}")]

    with getattr(engine, fault)():
        held.release()
        unavailable(asks[0]())  # before the replica knows
        for replica in api, worker:
            until(lambda r=replica: not r.get("/readyz").is_success)
            unavailable(replica.get("/readyz"))
            ok(replica.get("/healthz"))
            ok(replica.get("/metrics"))
        for ask in asks:
            unavailable(ask())
        if name == "seaweed":
            assert api.finished(done) == done

    for replica in api, worker:
        until(lambda r=replica: r.get("/readyz").is_success)
    jobs = [api.finished(job) for job in (done, running, queued, submit(api, X))]
    assert [job.get("error") for job in jobs] == [None] * 4
    assert {api.result(job) for job in jobs} == {server.blob(X)}
    assert len(api.get("/jobs").json()["jobs"]) == 4 and api.get(calibration).json()["batches"] == 1
    until(lambda: not cluster.spools())
    for secret in cluster.database.engine.PASSWORD, cluster.variables["AWS_SECRET_ACCESS_KEY"]:
        assert secret not in api.log.read_text() + worker.log.read_text()


SLOW_FIRST_CLAIM = """
CREATE SEQUENCE quantd.claims;
CREATE FUNCTION quantd.dawdle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM pg_sleep(2) WHERE nextval('quantd.claims') = 1;
    RETURN NULL;
END $$;
CREATE TRIGGER slow AFTER UPDATE ON quantd.jobs FOR EACH ROW
WHEN (OLD.status = 'queued' AND NEW.status = 'running') EXECUTE FUNCTION quantd.dawdle();
"""


def test_a_claim_that_was_never_answered_is_no_crash(cluster):
    """The database carries it out after the worker has stopped waiting."""
    api = cluster.start("api", "--max-attempts", 1)
    worker = cluster.start("worker", "--max-attempts", 1, "--network-timeout", "1s")
    cluster.database.sql(SLOW_FIRST_CLAIM)
    assert api.finished(submit(api, X))["status"] == "succeeded"
    assert "does not answer" in worker.events("error")[0]["detail"]


def test_those_who_wait_are_told_when_the_database_stays_away(cluster, postgres):
    api = cluster.start("api")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(api.send, X)
        [job] = until(lambda: listed(api, "queued"))
        with postgres.stopped():
            unavailable(waiting.result())
    until(lambda: api.get(f"/jobs/{job['id']}").json()["status"] == "cancelled")


def test_a_replica_stops_cleanly_without_its_database(cluster, postgres, remote, server):
    first, held = cluster.start("all"), Held(npy(X))
    job = submit(first, source=remote.add("/held", held))
    until(held.reached.is_set)
    with postgres.stopped():
        first.stop()
    held.release()
    second = cluster.start("all")
    assert second.result(second.finished(job)) == server.blob(X)


def sessions(cluster, last_query):
    return cluster.database.sql(
        "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
        f" AND application_name = 'quantd' AND state = 'idle' AND query ~ '{last_query}'"
    )


def test_one_connection_that_falls_silent_costs_no_lease(cluster, remote):
    api, held = cluster.start("api"), Held(npy(X))
    cluster.start("worker", "--lease", "8s", "--network-timeout", "1h")
    job = submit(api, source=remote.add("/held", held))
    [silent] = until(lambda: sessions(cluster, "^WITH renewed"))
    pause(int(silent))
    try:
        until(lambda: set(sessions(cluster, "^WITH renewed")) - {silent})
    finally:
        os.kill(int(silent), signal.SIGCONT)
    held.release()
    assert api.finished(job)["status"] == "succeeded"


def test_a_stranger_is_not_told_the_databases_host(cluster, postgres):
    api, admin, name = cluster.start("api"), Database(postgres, "postgres"), cluster.database.name
    admin.sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    spared = (
        "state <> 'idle' OR query ~ 'FROM load|read_only|LISTEN'"  # the probe's, which stays well
    )

    def refusal():
        admin.sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            f" WHERE datname = '{name}' AND NOT ({spared})"
        )
        return "127.0.0.1" in api.get("/jobs").text

    until(refusal)
    unavailable(reply := api.get("/download?ticket=x"))
    assert "127.0.0.1" not in reply.text
