"""A store that is up, and yet slow or refusing."""

import http.client
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from threading import Event

import pytest

from harness.cluster import LEASE
from harness.files import npy, weights
from harness.server import head, listed, ok, read_reply, settles, submit, until
from support.remote import silence, status

X = weights(4, 256)


class Gate:
    """A `Remote`'s paths: all lead on to SeaweedFS, unless `fault` gives another answer."""

    def __init__(self, remote, seaweed):
        remote.paths, self.port, self.fault = self, seaweed.ports["s3.port"], lambda request: None
        self.env = {"AWS_ENDPOINT_URL_S3": remote.url}

    def get(self, *_):
        return lambda request: (self.fault(request) or self.forward)(request)

    def forward(self, request, share=1):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as store:
            store.request(request.command, request.path, request.body, dict(request.headers))
            reply = store.getresponse()
            kept = {name: reply.headers[name] for name in ("ETag", "Content-Range")}
            body = reply.read()
        sent = body[: int(share * len(body))]
        request.reply(reply.status, sent, kept | {"Content-Length": len(body)})
        request.close_connection = share < 1


@pytest.fixture
def gate(remote, seaweed):
    return Gate(remote, seaweed)


def problem(code, name):
    return status(code, f"<Error><Code>{name}</Code></Error>".encode())


@pytest.mark.parametrize("answer", [problem(400, "ExpiredToken"), status(404)], ids=["400", "404"])
def test_a_store_that_refuses_all_for_a_time_fails_no_job(cluster, gate, server, answer):
    api = cluster.start("api")
    worker = cluster.start("worker", "--max-attempts", 1, env=gate.env)
    gate.fault = lambda request: answer
    jobs = [submit(api, X) for _ in range(5)]
    until(lambda: not worker.get("/readyz").is_success)
    gate.fault = lambda request: None
    assert {api.result(api.finished(job)) for job in jobs} == {server.blob(X)}


@pytest.mark.parametrize("blob", ["input", "result"])
def test_one_object_that_is_always_refused_fails_its_job_alone(cluster, gate, blob):
    api = cluster.start("api")
    doomed, spared = submit(api, X), submit(api, X)
    gate.fault = lambda r: f"{doomed['id']}.{blob}" in r.path and problem(403, "AccessDenied")
    cluster.start("worker", "--max-attempts", 2, "--network-timeout", "4s", env=gate.env)
    until(lambda: listed(api, "failed"))
    assert "AccessDenied" in api.finished(doomed)["error"]["detail"]
    assert api.finished(spared)["status"] == "succeeded"


def test_uploads_that_hang_hold_up_neither_statuses_nor_a_stop(cluster, gate, remote):
    api = cluster.start("api", "--network-timeout", "1h", env=gate.env)
    job, body = submit(api, X), npy(X)
    gate.fault = lambda request: request.command == "PUT" and silence
    with ExitStack() as clients:
        connections = [clients.enter_context(api.connect()) for _ in range(10)]
        for connection in connections:
            connection.sendall(head("/quantize?async=true", len(body)) + body)
        until(lambda: len(remote.asked("PUT")) == 11)
        ok(api.get(f"/jobs/{job['id']}"))
        api.stop()
        assert {read_reply(connection)[0] for connection in connections} == {503}


def test_clients_that_leave_cost_one_that_stays_nothing(cluster, gate):
    api, body = cluster.start("api", env=gate.env), npy(X)
    with ThreadPoolExecutor(1) as pool:
        staying = pool.submit(api.send, X)
        with ExitStack() as clients:
            for _ in range(10):
                clients.enter_context(api.connect()).sendall(head("/quantize", len(body)) + body)
            until(lambda: len(listed(api, "queued")) == 11)
            gate.fault = lambda request: request.command == "DELETE" and time.sleep(LEASE / 5)
        until(lambda: len(listed(api, "cancelled")) >= 10)
        cluster.start("worker")
        ok(staying.result())


def test_large_objects_come_whole_over_connections_that_break(cluster, gate, server):
    x, cut = weights(17000, 1024), set()  # more than one request fetches

    def break_once(request):
        if (asked := (request.path, request.headers["Range"])) not in cut and asked[1]:
            cut.add(asked)
            return lambda request: gate.forward(request, 0.6)

    replica, gate.fault = cluster.start("all", "--network-timeout", "10s", env=gate.env), break_once
    job = replica.finished(submit(replica, x, scheme="int2"))
    assert replica.result(job) == server.blob(x, scheme="int2")
    assert len({first for path, first in cut if "input" in path}) == 2


def test_an_empty_file_passes_through_the_store(cluster, server):
    files, replica = {"w.npy": X, "README.md": b""}, cluster.start("all")
    job = replica.finished(replica.send_files(files, async_=True).json())
    alone = server.finished(server.send_files(files, async_=True).json())
    assert (job["status"], job.get("error")) == (alone["status"], alone.get("error"))


def test_a_write_that_lands_after_its_removal_is_swept(cluster, gate):
    held, removed, sql = [], Event(), cluster.database.sql

    def hold_back(request):
        if request.command == "PUT" and ".result" in request.path:
            held.append(request)
            return silence
        if request.command == "DELETE" and held and request.path == held[0].path:
            return lambda request: (gate.forward(request), removed.set())

    replica = cluster.start("all", "--network-timeout", "1h", env=gate.env)
    gate.fault = hold_back
    submit(replica, X)
    until(lambda: held)
    sql("DELETE FROM quantd.jobs")  # which takes the lease from its worker
    assert removed.wait(60)
    replica.stop()
    cluster.prefix.put(held[0].path.rpartition("/")[2], held[0].body)
    sql("UPDATE quantd.blobs SET due = 0")
    cluster.start("api")
    settles(lambda: cluster.objects() + sql("SELECT name FROM quantd.blobs"), [])
