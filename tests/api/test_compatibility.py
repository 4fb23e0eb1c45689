"""What earlier versions stored opens whole. tests/fixtures/add.py makes what is missing."""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest

from fixtures.digests import FIXTURES, decoded_digest, digest
from harness.files import untar, weights
from harness.server import BACKEND, Server, ok

RESULTS = json.loads((FIXTURES / "results.json").read_text())
FIRST = "cluster-1" if BACKEND == "cluster" else "data-2"
DATABASES = {FIRST} | {path.stem for path in FIXTURES.glob(f"{FIRST[:-1]}*.json")}


def stored(name):
    return (FIXTURES / "results" / name).read_bytes()


def test_stored_results_decode_to_the_same_values(isa_servers):
    for server in isa_servers:
        assert {name: decoded_digest(server, stored(name)) for name in RESULTS} == RESULTS


def test_every_scheme_has_a_stored_result(server):
    jobs = [server.job(stored(name), "/dequantize", dry_run=True) for name in RESULTS]
    covered = {tensor["scheme"] for job in jobs for tensor in job["tensors"]}
    schemes = {scheme["name"] for scheme in server.get("/schemes").json()["schemes"]}
    assert schemes - covered == set(), "run tests/fixtures/add.py"


def without_additions(found, old):
    """Replies may gain fields."""
    if isinstance(found, dict) and isinstance(old, dict):
        return {key: without_additions(found[key], old[key]) for key in found.keys() & old.keys()}
    if isinstance(found, list) and isinstance(old, list) and len(found) == len(old):
        return list(map(without_additions, found, old))
    return found


def restore(name, folder):
    stores = Server.stores_of(folder)
    (folder / "data/blobs").mkdir(parents=True)
    for path, data in untar(gzip.decompress((FIXTURES / f"{name}.tar.gz").read_bytes())).items():
        if path == "dump.sql":
            stores.database.sql(data.decode())
        elif stores and path.startswith("blobs/"):
            stores.prefix.put(path.removeprefix("blobs/"), data)
        else:
            (folder / "data" / path).write_bytes(data)


@pytest.mark.parametrize("name", sorted(DATABASES))
def test_a_database_keeps_its_jobs_and_calibrations(start, tmp_path, name):
    restore(name, tmp_path)
    expected = json.loads((FIXTURES / f"{name}.json").read_text())
    for _ in "as it was", "once migrated":
        server = start()
        for url, reply in expected["replies"].items():
            assert without_additions(ok(server.get(url)).json(), reply) == reply
        for job, result in expected["results"].items():
            assert digest(server.result(server.finished({"id": job}))) == result
        for job, values in expected["unfinished"].items():
            assert decoded_digest(server, server.result(server.finished({"id": job}))) == values
        server.stop()
    [url] = (url for url in expected["replies"] if url.startswith("/calibrations"))
    before = expected["replies"][url]
    batch = {before["tensors"][0]["name"]: weights(2, 256)}
    assert start().job(batch, url.split("?")[0])["batches"] == before["batches"] + 1


@pytest.mark.not_on("cluster", reason="it edits SQLite's file, and both read rows alike")
def test_a_job_that_was_stored_without_warning_groups_gets_them(start, tmp_path):
    restore("data-4", tmp_path)
    about = [("high_error", f"w{i}") for i in range(7)] + [("unmatched_pattern", None)] * 2
    warnings = [{"code": c, "tensor": t, "detail": str(i)} for i, (c, t) in enumerate(about)]
    with closing(sqlite3.connect(tmp_path / "data/jobs.sqlite", isolation_level=None)) as database:
        database.execute(
            "UPDATE jobs SET summary = replace(summary, ?, ?)",
            ['"warnings":[]', f'"warnings":{json.dumps(warnings)}'],
        )
    server = start()
    listed = server.get("/jobs", params={"status": "succeeded"}).json()["jobs"][-1]
    for job in listed, server.finished(listed):
        assert job["warnings"] == warnings
        assert [tuple(group.values()) for group in job["warning_groups"]] == [
            ("high_error", 7, ["w0", "w1", "w2", "w3", "w4"], "0", 0),
            ("unmatched_pattern", 1, [], "7", 0),
            ("unmatched_pattern", 1, [], "8", 0),
        ]


@pytest.mark.not_on("cluster", reason="it edits SQLite's file")
def test_what_an_earlier_schema_left_of_deleted_rows_is_erased(start, tmp_path):
    restore("data-5", tmp_path)
    with closing(sqlite3.connect(tmp_path / "data/jobs.sqlite", isolation_level=None)) as database:
        database.execute("PRAGMA secure_delete = FAST")
        database.execute("INSERT INTO webhooks VALUES ('j', 0, 0, ?, '')", ["s3cret" * 20000])
        database.execute("DELETE FROM webhooks")

    def traces():
        return sum(path.read_bytes().count(b"s3cret") for path in tmp_path.glob("data/jobs.*"))

    assert traces()
    start()
    assert not traces()
