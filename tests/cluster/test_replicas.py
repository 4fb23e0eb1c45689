"""Roles, and what replicas must agree on."""

import subprocess
from datetime import datetime

import pytest
from standardwebhooks import Webhook

from harness.files import weights
from harness.server import listed, ok, refused, settles, submit, until, using
from support.remote import status

pytestmark = pytest.mark.usefixtures("long_lease")

X = weights(4, 256)


def test_an_api_replica_runs_no_job_and_a_worker_takes_no_request(cluster):
    api = cluster.start("api")
    job = submit(api, X)
    assert api.get(f"/jobs/{job['id']}?wait=1.5").json()["status"] == "queued"
    worker = cluster.start("worker")
    assert api.finished(job)["status"] == "succeeded"
    assert [event["job"] for event in until(lambda: worker.events("job"))] == [job["id"]]
    assert not api.events("job")
    for path in "/healthz", "/readyz", "/metrics":
        ok(worker.get(path))
    for reply in worker.send(X), *map(worker.get, ["/", "/jobs", f"/jobs/{job['id']}", "/schemes"]):
        refused(reply, 404, "not_found")


def test_the_queue_and_its_limit_are_the_clusters(cluster):
    one, other = (cluster.start("api", "--max-queue", 2) for _ in range(2))
    first, _ = submit(one, X), submit(other, X)
    for replica in one, other:
        until(lambda r=replica: r.metric("quantd_jobs_queued") == 2)
        refused(replica.send(X, async_=True), 429, "queue_full")
    metrics = one.get("/metrics").content
    subprocess.run(["build/promtool", "check", "metrics"], input=metrics, check=True)
    ok(other.delete(f"/jobs/{first['id']}"))
    until(lambda: one.send(X, async_=True).status_code == 202)
    cluster.start("worker")
    until(lambda: len(listed(one, "succeeded")) == 2)
    assert cluster.value("SELECT queued, running FROM quantd.load") == "0|0"


def test_keys_share_the_workers_of_all_replicas(cluster, keys, endless, tmp_path):
    flags = *keys, "--workers", 1, "--file-root", tmp_path, "--max-disk", "1TB"
    api, _, _ = (cluster.start(role, *flags) for role in ("api", "worker", "worker"))

    def running():
        return [len(listed(using(api, key), "running")) for key in ("first-key", "second-key")]

    for _ in range(5):
        submit(using(api, "first-key"), **endless)
    settles(running, [2, 0])
    for _ in range(3):
        submit(using(api, "second-key"), **endless)
    assert api.job(X)["status"] == "succeeded"
    for key in "first-key", "second-key", "first-key":
        ok(using(api, key).delete(f"/jobs/{listed(api, 'running')[0]['id']}"))
        settles(running, [1, 1])


def test_jobs_and_their_ends_are_announced_even_after_a_restart(cluster, postgres):
    """Replicas that only looked once a second could not start four jobs in turn within one."""
    api, _ = (cluster.start(role) for role in ("api", "worker"))

    def is_prompt():
        starts = [datetime.fromisoformat(api.job(X)["started_at"]) for _ in range(4)]
        return (starts[-1] - starts[0]).total_seconds() < 0.9

    until(is_prompt)
    postgres.restart()
    until(lambda: api.send(X).is_success)
    until(is_prompt)


def test_each_webhook_is_sent_once_and_under_one_secret(cluster, remote):
    replicas, got = [cluster.start("all") for _ in range(3)], []
    url = remote.add(
        "/hook",
        lambda request: (got.append((request.body, dict(request.headers))), request.reply(204)),
    )
    ids = [submit(replica, X, webhook=url)["id"] for replica in replicas * 10]
    until(lambda: len(got) >= 30 and cluster.value("SELECT count(*) FROM quantd.webhooks") == "0")
    hook = Webhook(replicas[0].secret("webhook-secret"))
    assert sorted(hook.verify(*each)["id"] for each in got) == sorted(ids)


def test_a_webhook_outlasts_the_replica_that_owed_it(cluster, remote):
    first = cluster.start("all", "--network-timeout", "5s")
    first.job(X, webhook=remote.add("/hook", status(500)))
    until(lambda: first.events("webhook"))
    first.stop()
    remote.add("/hook", status(204))
    second = cluster.start("all")
    until(lambda: second.metric('quantd_webhooks_total{outcome="delivered"}'))


def test_a_generated_key_is_every_replicas(cluster, capfd):
    replicas = [cluster.start("all", "--listen", "0.0.0.0:0") for _ in range(2)]
    key = replicas[0].secret("api-key")
    assert key not in capfd.readouterr().out + "".join(r.log.read_text() for r in replicas)
    for replica in replicas:
        refused(replica.get("/jobs"), 401, "unauthorized")
        replica.http.headers["Authorization"] = f"Bearer {key}"
    job = replicas[0].job(X)
    assert replicas[1].finished(job) == job


def test_keys_are_kept_apart_on_replicas_that_list_them_differently(cluster, tmp_path):
    def start(name, keys):
        (tmp_path / name).write_text(keys)
        headers = {"Authorization": "Bearer my-key", "Idempotency-Key": "shared"}
        return cluster.start("api", "--api-keys-file", tmp_path / name, headers=headers)

    one, other = start("a", "my-key\ntheir-key\n"), start("b", "their-key\nmy-key\n")
    cluster.start("worker")
    job = one.job(X)
    del one.http.headers["Idempotency-Key"]
    id, calibration = job["id"], one.job(X, "/calibrations")["id"]
    assert other.job(X) == job and one.job(X, calibration=calibration)["status"] == "succeeded"
    other.http.headers["Authorization"] = "Bearer their-key"
    theirs = other.job(X)["id"]
    del other.http.headers["Idempotency-Key"]
    assert [each["id"] for each in listed(other, "succeeded")] == [theirs] != [id]
    for reply in [
        *(other.get(f"/jobs/{id}{part}") for part in ("", "/result", "/events", "/tensors/0")),
        *map(other.delete, [f"/jobs/{id}", f"/calibrations/{calibration}"]),
        other.post(f"/jobs/{id}/link"),
        other.send(X, calibration=calibration),
        other.send(b"", "/dequantize", source=f"job://{id}"),
    ]:
        refused(reply, 404, "not_found")
    assert "my-key" not in cluster.database.run("pg_dump").stdout
