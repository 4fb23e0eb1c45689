import json
import os
import resource
import signal
import threading
from functools import partial

import numpy as np
import pytest

from harness.files import hollow, npy, weights
from harness.server import BACKEND, SANITIZED, head, listed, ok, refused, settles, submit, until

X = weights(4, 256)


def files_of(server, job):
    return [name for name in server.stored_files() if job["id"] in name]


def test_an_async_job_ends_with_the_same_result(server):
    preferred = server.post(
        "/quantize?response=json", content=npy(X), headers={"Prefer": "respond-async"}
    )
    assert preferred.status_code == 202
    for job in submit(server, X), preferred.json():
        assert server.result(server.finished(job)) == server.blob(X)
        settles(partial(files_of, server, job), [f"{job['id']}.result"])


def test_a_failed_async_job_holds_its_problem(server):
    job = server.finished(submit(server, np.array([np.nan])))
    assert (job["status"], job["error"]["code"]) == ("failed", "nonfinite_value")
    refused(server.get(f"/jobs/{job['id']}/result"), 404, "not_found", "failed")
    settles(partial(files_of, server, job), [])


@pytest.mark.parametrize("format", ["safetensors", "raw"])
def test_a_result_is_served_by_range_with_an_etag(server, format):
    url = server.job(X, format=format)["result"]["url"]
    whole = server.get(url)
    blob, etag = whole.content, whole.headers["ETag"]
    assert server.http.head(url).headers["Content-Length"] == str(len(blob))
    for wanted, part in [
        ("10-19", blob[10:20]),
        ("1000-", blob[1000:]),
        ("-7", blob[-7:]),
        ("5-99999", blob[5:]),
    ]:
        reply = server.get(url, headers={"Range": f"bytes={wanted}", "If-Range": etag})
        assert (reply.status_code, reply.content) == (206, part)
    assert reply.headers["Content-Range"] == f"bytes 5-{len(blob) - 1}/{len(blob)}"
    for ignored in {"Range": "bytes=0-1,5-6"}, {"Range": "bytes=0-1", "If-Range": '"other"'}:
        assert server.get(url, headers=ignored).content == blob
    refused(server.get(url, headers={"Range": "bytes=99999-"}), 416, "range_not_satisfiable")
    assert server.get(url, headers={"If-None-Match": etag}).status_code == 304


def test_scales_past_the_inline_limit_are_at_the_tensors_url(server):
    assert len(server.job(weights(16384, 2))["tensors"][0]["scales"]) == 16384
    job = server.job(weights(16385, 2), format="raw")
    [tensor] = job["tensors"]
    assert tensor["scales"] is None and len(server.get(tensor["url"]).json()["scales"]) == 16385
    for index in "1", "-1", "x":
        refused(server.get(f"/jobs/{job['id']}/tensors/{index}"), 404, "not_found")


def test_one_tensors_scales_cost_no_more_in_a_job_of_many(start):
    server = start()
    job = server.job({f"t{i}": X for i in range(5000)})
    server.get(job["tensors"][0]["url"])
    before = server.bytes_read()
    for tensor in job["tensors"][::250]:
        assert len(server.get(tensor["url"]).json()["scales"]) == 4
    assert server.bytes_read() - before < 1 << 20  # the result's header alone is larger
    server.delete(f"/jobs/{job['id']}")
    refused(server.get(tensor["url"]), 404, "not_found")


@pytest.mark.skipif(SANITIZED, reason="the sanitizers take memory of their own")
def test_the_memory_of_many_tensors_is_given_back(start):
    server = start()
    server.job({f"t{i}": X[0, :4].reshape(2, 2) for i in range(30_000)})
    assert server.peak_memory() > 80 << 20
    until(lambda: server.metric("process_resident_memory_bytes") < 64 << 20)


def test_jobs_are_listed_newest_first_by_page_and_deleted_with_their_files(start):
    server = start()
    ids = [server.job(X)["id"] for _ in range(5)]
    first = server.get("/jobs?limit=3").json()
    second = server.get("/jobs", params={"limit": 3, "cursor": first["next_cursor"]}).json()
    assert [job["id"] for job in first["jobs"] + second["jobs"]] == ids[::-1]
    assert second["next_cursor"] is None and "tensors" not in first["jobs"][0]
    assert (len(listed(server, "SUCCEEDED")), listed(server, "failed")) == (5, [])
    for query in "status=done", "limit=0", "limt=1":
        refused(server.get(f"/jobs?{query}"), 400, "invalid_option")
    assert [server.delete(f"/jobs/{id}").status_code for id in ids + ids[:1]] == [204] * 5 + [404]
    assert server.stored_files() == []


def test_a_full_queue_refuses_and_cancelling_makes_room(lone_worker, endless):
    server = lone_worker("--max-queue", 2)
    running = submit(server, **endless)
    [first] = until(lambda: listed(server, "running"))
    assert (first["status"], first["name"]) == ("running", "endless-uint1")
    assert server.job(X)["status"] == "succeeded"  # a small job does not wait its turn
    queued = [submit(server, **endless) for _ in range(2)]
    refused(full := server.send(X), 429, "queue_full")
    assert "Retry-After" in full.headers
    refused(server.get(f"/jobs/{running['id']}/result"), 409, "not_ready")
    assert server.get(f"/jobs/{running['id']}?wait=0.05").json()["status"] == "running"
    for job in [*queued, running]:
        assert server.delete(f"/jobs/{job['id']}").json()["status"] == "cancelled"
    settles(lambda: len(server.stored_files()), 1)


def test_a_waiting_client_that_goes_away_cancels_its_job(lone_worker, endless):
    server, body = lone_worker(), json.dumps(endless)
    with server.connect() as connection:
        connection.sendall(head("/quantize", len(body)) + body.encode())
        until(lambda: listed(server, "running"))
    until(lambda: listed(server, "cancelled"))
    until(lambda: not server.stored_files())


def test_events_follow_a_job_to_its_end(lone_worker, endless):
    server = lone_worker()
    url, seen = f"/jobs/{submit(server, **endless)['id']}", []
    with server.http.stream("GET", f"{url}/events") as stream:
        for line in stream.iter_lines():
            if line.startswith("data: "):
                seen.append(json.loads(line[6:])["status"])
                if seen[-1] == "running" and seen.count("running") == 1:
                    server.delete(url)
    assert seen[-2:] == ["running", "cancelled"]
    assert server.get(f"{url}/events").text.count('"cancelled"') == 1


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_jobs_outlast_the_process(lone_worker, endless, how):
    server, large = lone_worker(), weights(1100, 1000)
    done, blocker = server.job(X), submit(server, **endless)
    queued = submit(server, large, scheme="uint5", axis=1)
    server.stop(how)
    server = lone_worker()
    assert server.finished(done) == done and server.result(done) == server.blob(X)
    assert server.delete(f"/jobs/{blocker['id']}").json()["status"] == "cancelled"
    assert server.result(server.finished(queued)) == server.blob(large, scheme="uint5", axis=1)
    until(lambda: server.stored_files() == sorted(f"{job['id']}.result" for job in (done, queued)))


def test_sigterm_answers_those_who_wait(lone_worker, endless):
    server, replies = lone_worker(), []
    client = threading.Thread(target=lambda: replies.append(server.post("/quantize", json=endless)))
    client.start()
    until(lambda: listed(server, "running"))
    server.process.terminate()
    client.join()
    refused(replies[0], 503, "shutting_down")
    assert server.process.wait(60) == 0 and server.stored_files() == []


def test_a_server_that_drains_still_answers_for_queued_jobs(lone_worker, endless):
    server = lone_worker("--drain-time", "1h")
    running = submit(server, **endless)
    until(lambda: listed(server, "running"))
    queued = submit(server, **endless)
    server.process.terminate()
    until(lambda: not server.get("/readyz").is_success)
    assert server.get(f"/jobs/{queued['id']}?wait=0.1").json() == queued
    assert server.delete(f"/jobs/{queued['id']}").status_code in (200, 204)
    assert listed(server, "queued") == []
    server.delete(f"/jobs/{running['id']}")
    assert server.process.wait(60) == 0


def test_a_finished_job_expires_with_its_result(start):
    server = start("--result-ttl", "200ms")
    job = server.job(X)
    until(lambda: server.get(f"/jobs/{job['id']}").status_code == 404 and not server.stored_files())


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, 2 << 20))


@pytest.mark.parametrize("flags, limit", [(["--max-disk", "2MiB"], None), ([], limit_file_size)])
def test_a_full_disk_fails_one_job_and_leaves_no_part_of_it(start, tmp_path, flags, limit):
    server = start("--file-root", tmp_path, *flags, preexec_fn=limit)
    # What fits in memory goes to a bucket without touching the disk.
    x = weights(3000, 1000) if BACKEND == "folder" else np.ones((20000, 1000), "f4")
    refused(server.send(x), 507, "disk_full")
    refused(server.send(x, async_=True), 507, "disk_full")
    refused(server.send(b"", source=f"file://{hollow(tmp_path / 'large', 100)}"), 507, "disk_full")
    until(lambda: not server.stored_files())
    assert server.result(server.job(X)) == server.blob(X)


def test_a_file_that_changes_during_its_job_fails_that_job(lone_worker, endless, tmp_path):
    server = lone_worker()
    job = submit(server, **endless)
    until(server.stored_files)
    os.truncate(tmp_path / "endless", 1000)
    error = server.finished(job)["error"]
    assert error["code"] == "source_failed" and "changed" in error["detail"]


def test_many_clients_at_once_each_get_their_own_result(server):
    inputs = [weights(300, 1024, seed=seed) for seed in range(12)]
    results = {}

    def ask(index):
        results[index] = [server.blob(inputs[index]) for _ in range(3)]

    clients = [threading.Thread(target=ask, args=[index]) for index in range(len(inputs))]
    for client in clients:
        client.start()
    for client in clients:
        client.join()
    assert results == {index: [server.blob(x)] * 3 for index, x in enumerate(inputs)}


@pytest.mark.skipif(SANITIZED, reason="the sanitizers take memory of their own")
def test_memory_does_not_grow_with_the_upload(start, tmp_path):
    server = start()
    with hollow(tmp_path / "large", 160).open("rb") as file:
        job = ok(server.post("/quantize?scheme=int4", content=file)).json()
    assert job["original_bytes"] == 640 << 20 and server.peak_memory() < 64 << 20


def test_only_crashes_count_against_a_job_and_a_bystander_is_spared(lone_worker, endless):
    flags = "--max-attempts", 3, "--workers", 2
    server = lone_worker(*flags)
    first, second = submit(server, **endless), submit(server, **endless)
    term, kill = signal.SIGTERM, signal.SIGKILL
    for how, running in (term, 2), (term, 2), (kill, 2), (kill, 2), (kill, 1):
        until(
            lambda s=server, n=running: (
                len(listed(s, "running")) == n and len(s.stored_files()) == n
            )
        )
        server.stop(how)
        server = lone_worker(*flags)
    assert server.finished(first)["error"]["code"] == "crashed"
    until(lambda: [job["id"] for job in listed(server, "running")] == [second["id"]])


@pytest.mark.not_on("cluster", reason="rows in PostgreSQL fill no disk of the replica's")
def test_rows_and_calibrations_count_against_the_disk(start):
    server, many = start("--max-disk", "400KiB"), {f"t{i}": X for i in range(50)}
    for _ in range(40):
        server.blob(many)
    assert server.metric("quantd_disk_used_bytes") < 500 << 10
    refused(server.send(many, "/calibrations", axis=-1), 507, "disk_full")
    for job in listed(server, "succeeded"):
        server.delete(f"/jobs/{job['id']}")
    assert server.job(X)["status"] == "succeeded"


@pytest.mark.not_on("cluster", "s3", reason="results in a bucket fill no disk")
def test_a_link_is_made_on_a_full_disk(start):
    server = start()
    job = server.job(X)
    server.stop()
    server = start("--max-disk", "1KiB")
    link = ok(server.post(f"/jobs/{job['id']}/link")).json()
    assert server.get(link["url"]).content == server.result(job)
