import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.files import npy, weights
from harness.server import head, listed, refused, submit, until

X, KEY = weights(4, 256), {"Idempotency-Key": "once"}


def test_racing_requests_make_one_job_which_outlasts_a_crash(start):
    server = start(headers=KEY)
    with ThreadPoolExecutor(8) as pool:
        [id] = {job["id"] for job in pool.map(lambda _: submit(server, X, axis=1), range(8))}
    server.stop(signal.SIGKILL)
    server = start(headers=KEY)
    assert submit(server, X, axis=1)["id"] == id and len(server.get("/jobs").json()["jobs"]) == 1
    query = "axis=1", "async=true"
    for parts in query, query[::-1]:
        assert server.post(f"/quantize?{'&'.join(parts)}", content=npy(X)).json()["id"] == id
    for body, axis in (X, 0), (X + 1, 1):
        refused(server.send(body, async_=True, axis=axis), 422, "idempotency_mismatch", id)


@pytest.mark.parametrize("x, response", [(X, "json"), (X, "blob"), (X * float("nan"), "json")])
def test_a_waiting_request_gets_the_same_reply_again(start, x, response):
    server = start(headers=KEY)
    first, second = (server.send(x, response=response) for _ in range(2))
    assert (first.content, first.headers["Quantd-Job"]) == (
        second.content,
        second.headers["Quantd-Job"],
    )


def test_a_client_that_left_may_try_again(start, tmp_path, endless):
    server, body = start("--file-root", tmp_path, "--max-disk", "1TB"), json.dumps(endless)
    for count in 1, 2:
        with server.connect() as connection:
            connection.sendall(head("/quantize", len(body), "Idempotency-Key: k") + body.encode())
            until(lambda: listed(server, "running"))
        until(lambda n=count: len(listed(server, "cancelled")) == n)
