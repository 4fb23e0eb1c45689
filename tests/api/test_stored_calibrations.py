"""What calibrations cost, and how they are listed, repeated and let go."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from harness.files import npy, weights
from harness.server import ok, refused, settles, until, using

X = weights(100, 8)


def keyed(server, path, x, key):
    return server.post(path, content=npy(x), headers={"Idempotency-Key": key})


def test_they_are_listed_newest_first_and_only_to_their_key(start, keys):
    server = using(start(*keys), "first-key")
    made = [server.job(X, "/calibrations") for _ in range(3)]
    first = server.get("/calibrations?limit=2").json()
    second = server.get("/calibrations", params={"cursor": first["next_cursor"]}).json()
    heads = [{name: each[name] for name in each if name != "tensors"} for each in made]
    assert first["calibrations"] + second["calibrations"] == heads[::-1]
    assert server.get("/usage").json()["stored_bytes"]["used"] == sum(c["bytes"] for c in made)
    assert using(server, "second-key").get("/calibrations").json()["calibrations"] == []


def test_a_batch_with_a_key_counts_once(server):
    first, again = (keyed(server, "/calibrations", X, "start") for _ in range(2))
    url = first.headers["Location"]
    assert (again.status_code, again.json()) == (201, first.json())
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda i: ok(keyed(server, url, X, f"batch {i % 3}")), range(12)))
    now = server.get(url).json()
    assert (now["batches"], now["tensors"][0]["count"]) == (4, 4 * X.size)
    other = server.send(b"", "/calibrations").headers["Location"]
    for path, x in (url, 2 * X), (other, X):
        refused(keyed(server, path, x, "batch 0"), 422, "idempotency_mismatch", now["id"])
    server.delete(url)
    assert ok(keyed(server, other, X, "batch 0")).json()["batches"] == 1


def test_a_time_to_live_counts_from_the_latest_batch(start):
    server = start()
    lasting, made = server.job(X, "/calibrations"), server.job(X, "/calibrations", ttl="1h")
    url = f"/calibrations/{made['id']}"
    assert lasting["expires_at"] is None
    until(lambda: server.job(X, url)["expires_at"] > made["expires_at"])
    server.job(X, url, ttl="200ms")
    until(lambda: server.get(url).status_code == 404)
    settles(lambda: server.get("/usage").json()["stored_bytes"]["used"], lasting["bytes"])
    for ttl in "soon", "0", "-1", "1e9d":
        refused(server.send(X, "/calibrations", ttl=ttl), 400, "invalid_option", "`ttl`")


def test_without_histograms_it_holds_a_few_sums_for_each_channel(server):
    inputs, w = {"w": weights(500, 256)}, {"w": weights(4, 256, seed=1)}
    full, lean = (server.job(inputs, "/calibrations", axis=-1, histogram=h) for h in (True, False))
    assert lean["bytes"] < 256 * 64 < full["bytes"] / 5
    url = f"/calibrations/{lean['id']}"
    assert len({server.blob(w, scheme="q4_k", importance=c["id"]) for c in (full, lean)}) == 1
    ok(server.get(url, params={"method": "sigma"}))
    refused(server.get(url, params={"method": "mse"}), 400, "invalid_option", "histogram=false")
    refused(server.send(inputs, url, histogram=True), 400, "invalid_option", "fixed")
    assert server.job(inputs, url)["histogram"] is False


@pytest.mark.not_on("cluster", reason="it edits SQLite's file")
@pytest.mark.parametrize("start_of_damage", [32, 40, 64, 72])  # the count, a sum, the extremes
def test_a_damaged_record_is_named(start, start_of_damage):
    server = start()
    url = server.send(X, "/calibrations").headers["Location"]
    server.stop()
    with closing(sqlite3.connect(server.data / "jobs.sqlite")) as database, database:
        [(record,)] = database.execute("SELECT record FROM calibration_tensors")
        wrong = bytes(8) if start_of_damage == 32 else b"\xff" * 8
        record = record[:start_of_damage] + wrong + record[start_of_damage + 8 :]
        database.execute("UPDATE calibration_tensors SET record = ?", [record])
    refused(start().get(url), 400, "malformed_file", "'tensor'", "damaged")
