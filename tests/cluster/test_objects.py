import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.files import npy, weights
from harness.server import ok, pause, refused, settles, submit, until

X = weights(1100, 1000)


def test_the_prefix_is_closed_to_clients_and_the_rest_of_its_bucket_is_not(cluster, seaweed):
    replica, prefix = cluster.start("all", "--s3-bucket", seaweed.BUCKET), cluster.prefix
    job = replica.job(X, scheme="keep")
    [name] = until(lambda: [each for each in prefix.names() if ".result" in each])
    bucket, spelt = f"s3://{prefix.bucket}", f"%74{prefix.name[1:]}"
    for url in prefix.url, f"{prefix.url}/", f"{prefix.url}/{name}", f"S3{prefix.url[2:]}/{name}":
        refused(replica.send(b"", source=url), 403, "forbidden_source")
        refused(replica.send(b"", "/calibrations", source=url), 403, "forbidden_source")
        refused(replica.send(X[0], destination=url), 403, "forbidden_source")
    for path in f"/{prefix.name}", f"./{prefix.name}", f"x/../{prefix.name}", spelt:
        url = f"{bucket}/{path}/{name}"
        assert not replica.send(b"", source=url).is_success, url
        replica.send(X[0], destination=url)
        assert prefix.get(name) == replica.blob(X, scheme="keep"), url
    beside = f"{prefix.url}-beside/w"
    ok(replica.send(X, scheme="keep", destination=beside))
    assert replica.blob(b"", source=beside, scheme="keep") == replica.result(job)


def test_the_stores_credentials_serve_no_client(cluster, seaweed):
    replica, url = cluster.start("all"), f"s3://{seaweed.BUCKET}/private"
    seaweed.client.put_object(Bucket=seaweed.BUCKET, Key="private", Body=npy(X[0]))
    refused(replica.send(b"", source=url), 502, "source_failed", "AccessDenied")
    refused(replica.send(X[0], destination=url), 403, "forbidden_source")


def test_orphans_are_swept_and_wanted_and_foreign_objects_are_left(cluster):
    api, worker = cluster.start("api"), cluster.start("worker")
    done = api.job(X)
    worker.stop()
    queued, lost = submit(api, X), submit(api, X)
    api.stop(signal.SIGKILL)
    # As if its replica had died between the upload and the row.
    cluster.database.sql(f"DELETE FROM quantd.jobs WHERE id = '{lost['id']}'")
    foreign = ["notes.txt", f"{'0' * 32}.result", "deeper/x"]
    for name in foreign:
        cluster.prefix.put(name, b"theirs")
    assert f"{lost['id']}.input-0" in cluster.objects()
    api = cluster.start("api")
    cluster.database.sql("UPDATE quantd.blobs SET due = 0")
    until(lambda: cluster.value("SELECT count(*) FROM quantd.blobs WHERE due = 0") == "0")
    kept = sorted([*foreign, f"{done['id']}.result", f"{queued['id']}.input-0"])
    settles(cluster.objects, kept)
    cluster.start("worker")
    assert api.result(api.finished(queued)) == api.result(done)


@pytest.mark.parametrize("kind", ["input", "result"])
def test_an_object_that_was_removed_is_its_jobs_error_and_no_outage(cluster, kind):
    api = cluster.start("api")
    job = submit(api, X)
    if kind == "result":
        cluster.start("worker")
        api.finished(job)
    for name in cluster.prefix.names():
        cluster.prefix.delete(name)
    cluster.start("worker")
    assert api.finished(job)["status"] == {"input": "failed", "result": "succeeded"}[kind]
    refused(api.get(f"/jobs/{job['id']}/result"), 404, "not_found")
    ok(api.get("/readyz"))
    assert api.delete(f"/jobs/{job['id']}").status_code == 204


def test_an_object_is_swept_though_the_database_crashed_as_it_was_written(
    cluster, seaweed, postgres
):
    api, sql = cluster.start("api"), cluster.database.sql
    [writer] = sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
    pause(int(writer))  # so that only a commit that waits reaches the disk
    with ThreadPoolExecutor(1) as pool, seaweed.frozen():
        pool.submit(api.send, X[0], async_=True)
        until(lambda: sql("SELECT name FROM quantd.blobs"))
        os.kill(int(writer), signal.SIGKILL)
        postgres.stop(signal.SIGQUIT)
    api.stop()
    postgres.start()
    assert cluster.objects()
    sql("UPDATE quantd.blobs SET due = 0")
    cluster.start("api")
    until(lambda: not cluster.objects())
