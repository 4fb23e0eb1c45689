"""One replica takes a job, a second runs it, and a third answers. `server` is a lone machine."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness.files import npy, tar, untar, weights
from harness.server import head, listed, ok, parts_of, refused, submit, until
from support.models import FOLDER
from support.remote import Held

X = weights(64, 256)


@pytest.fixture
def one(trio):
    return trio.replicas[0]


@pytest.fixture
def other(trio):
    return trio.replicas[1]


@pytest.fixture
def held(remote):
    made = Held(npy(X))
    made.url = remote.add("/held", made)
    return made


def test_status_progress_and_the_end_are_seen_elsewhere(one, other, held, server):
    job = submit(one, source=held.url)
    url = f"/jobs/{job['id']}"
    until(lambda: other.get(url).json()["progress"]["done_bytes"] == len(held.data) // 2)
    assert other.get(url, params={"wait": 0.05}).json()["status"] == "running"
    assert [each["id"] for each in listed(other, "running")] == [job["id"]]
    refused(other.get(f"{url}/result"), 409, "not_ready")
    held.release()
    done = other.finished(job)
    assert done == one.get(url).json() and other.result(done) == server.blob(X)


def test_events_follow_a_job_that_runs_elsewhere(one, other, held):
    url, seen = f"/jobs/{submit(one, source=held.url)['id']}/events", []
    with other.http.stream("GET", url, timeout=60) as stream:
        for line in stream.iter_lines():
            if line.startswith("data: "):
                seen.append(json.loads(line[6:]))
                if seen[-1]["progress"]["done_bytes"] == len(held.data) // 2:
                    held.release()
    statuses = [each["status"] for each in seen]
    assert statuses[-2:] == ["running", "succeeded"] and "tensors" not in seen[-1]


@pytest.mark.parametrize("rows", [4, 14000])
def test_a_result_is_served_elsewhere_by_range(one, other, server, rows):
    x = np.random.default_rng(0).random((rows, 1000), "f4")
    blob, url = server.blob(x, scheme="keep"), one.job(x, scheme="keep")["result"]["url"]
    whole, size = other.get(url), len(blob)
    assert whole.content == blob
    etag, headers = whole.headers["ETag"], one.http.head(url).headers
    assert (headers["ETag"], headers["Content-Length"]) == (etag, str(size))
    for first, last in (0, 0), (size // 7, size - size // 7), (size - 9, size - 1):
        reply = other.get(url, headers={"Range": f"bytes={first}-{last}", "If-Range": etag})
        assert reply.headers["Content-Range"] == f"bytes {first}-{last}/{size}"
        assert reply.status_code == 206 and reply.content == blob[first : last + 1]
    refused(other.get(url, headers={"Range": f"bytes={size}-"}), 416, "range_not_satisfiable")
    assert other.get(url, headers={"If-None-Match": etag}).status_code == 304
    with other.http.stream("GET", url) as abandoned:
        assert blob.startswith(next(abandoned.iter_bytes()))


def test_the_files_of_a_result_are_served_elsewhere(one, other, server):
    files = one.job(tar(FOLDER), format="compressed-tensors")["result"]["files"]
    expected = untar(server.blob(tar(FOLDER), format="compressed-tensors"))
    assert {file["name"]: ok(other.get(file["url"])).content for file in files} == expected


@pytest.mark.parametrize("format", ["safetensors", "raw"])
def test_a_tensors_many_scales_are_served_elsewhere(one, other, server, format):
    x, options = weights(300_000, 2), {"scheme": "uint8", "format": format}
    found, expected = (
        ok(asked.get(told.job(x, **options)["tensors"][0]["url"])).json()
        for told, asked in ((one, other), (server, server))
    )
    assert len(found["scales"]) == len(x) and found | {"url": ""} == expected | {"url": ""}


def test_a_link_is_followed_elsewhere_until_its_job_is_deleted(trio, one, other, server):
    id = one.job(X)["id"]
    link = ok(one.post(f"/jobs/{id}/link")).json()["url"]
    assert ok(other.get(link)).content == server.blob(X)
    assert other.delete(f"/jobs/{id}").status_code == 204
    refused(one.get(link), 404, "not_found")
    refused(one.get(f"/jobs/{id}"), 404, "not_found")
    until(lambda: id not in str(trio.objects()))


def test_queued_and_running_jobs_are_cancelled_elsewhere(trio, one, other, endless):
    running = submit(one, **endless)
    until(trio.spools)
    queued = submit(one, **endless)
    assert [job["id"] for job in listed(other, "queued")] == [queued["id"]]
    for job in queued, running:
        assert other.delete(f"/jobs/{job['id']}").json()["status"] == "cancelled"
        assert one.finished(job)["status"] == "cancelled"
        until(lambda id=job["id"]: id not in str(trio.objects()))
    assert one.job(X)["status"] == "succeeded"
    until(lambda: not trio.spools())


def test_a_waiting_client_that_goes_away_cancels_a_job_that_runs_elsewhere(one, other, held):
    body = json.dumps({"source": held.url})
    with one.connect() as connection:
        connection.sendall(head("/quantize", len(body)) + body.encode())
        [job] = until(lambda: listed(other, "running"))
    assert other.finished(job)["status"] == "cancelled"


@pytest.mark.parametrize("query", ["async=true", "response=json"])
def test_requests_that_race_across_replicas_make_one_job(trio, one, other, query):
    def send(replica, x=X):
        return replica.post(f"/quantize?{query}", content=npy(x), headers=key)

    for attempt in range(5):
        key, before = {"Idempotency-Key": f"{query} {attempt}"}, set(trio.objects())
        with ThreadPoolExecutor(8) as pool:
            [id] = {ok(reply).json()["id"] for reply in pool.map(send, [one, other] * 4)}
        refused(send(other, X + 1), 422, "idempotency_mismatch", id)
        until(lambda id=id, before=before: set(trio.objects()) - before == {f"{id}.result"})


def test_batches_that_race_across_replicas_all_count(one, other, server):
    # Batches of one range give the same histogram in any order.
    batches = [np.append(np.clip(weights(999, seed=seed), -1, 1), [-1, 1]) for seed in range(17)]
    named = [{"all": batch, f"own-{place}": batch} for place, batch in enumerate(batches)]

    def calibrate(replicas):
        id = replicas[0].job(named[0], "/calibrations")["id"]
        url = f"/calibrations/{id}"
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda to, batch: to.job(batch, url), replicas * 16, named[1:]))
        found = ok(replicas[-1].get(url, params={"method": "percentile", "percentile": 90})).json()
        blob = replicas[-1].blob({"all": X}, calibration=id)
        ok(replicas[-1].delete(url))
        refused(replicas[0].get(url), 404, "not_found")
        return found["batches"], {tensor["name"]: tensor for tensor in found["tensors"]}, blob

    found = calibrate([one, other])
    assert found == calibrate([server]) and found[0] == 17


def test_a_result_is_a_source_elsewhere(one, other, server):
    source = f"job://{one.job(X)['id']}"
    decoded = server.blob(server.blob(X), "/dequantize")
    assert other.blob(b"", "/dequantize", source=source) == decoded
    assert ok(other.send(b"", "/calibrations", source=f"job://{one.job(X, scheme='keep')['id']}"))


@pytest.mark.parametrize("rows", [4, 1100])
def test_a_replica_that_runs_no_job_answers_those_who_wait(trio, one, server, rows):
    x = weights(rows, 1000)
    blob, job = server.blob(x), one.job(x)
    assert job["tensors"][0]["scales"] == server.job(x)["tensors"][0]["scales"]
    described, content = parts_of(ok(one.send(x, response="multipart")))
    assert one.result(job) == blob == content == one.result(json.loads(described))
    reply = ok(one.send(x, response="blob"))
    assert reply.content == blob and float(reply.headers["Quantd-Compression-Ratio"]) > 3
    until(lambda: reply.headers["Quantd-Job"] not in str(trio.objects()) and not trio.spools())
    refused(one.send(x * np.nan), 422, "nonfinite_value")


@pytest.mark.parametrize("id", ["%FF%FE", "%C3" * 32, "a" * 31 + "%80", "%27%3B--", "%5Cx", "é"])
def test_an_id_that_the_database_could_not_hold_is_not_found(one, id):
    job, calibration = f"/jobs/{id}", f"/calibrations/{id}"
    for reply in [
        *(one.get(job + part) for part in ("", "?wait=1", "/result", "/events", "/tensors/0")),
        *map(one.delete, [job, calibration]),
        *map(one.get, [calibration, f"/download?ticket={id}"]),
        one.post(f"{job}/link"),
        one.post(calibration, content=npy(X)),
    ]:
        refused(reply, 404, "not_found")
    for option in "calibration=", "method=mse&importance=":
        assert one.post(f"/quantize?{option}{id}", content=npy(X)).status_code in (400, 404)
    assert one.get(f"/jobs?cursor={id}").status_code in (200, 400)
    ok(one.get("/readyz"))


def test_text_that_the_database_could_not_hold_is_kept(one, other, server):
    def send(replica):
        return replica.post(
            "/quantize?async=true", content=npy(X), headers={"Idempotency-Key": key}
        )

    key = b"\xff\xfe';--\\"
    assert send(one).status_code == send(server).status_code
    assert send(one).json().get("id") == send(other).json().get("id")
    named = {"é'\\u0000\\x\"$1": X}
    assert other.result(one.job(named)) == server.blob(named)
    assert [each["name"] for each in one.job(named, "/calibrations")["tensors"]] == list(named)
