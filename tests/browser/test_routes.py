"""The routes that are there for browsers."""

import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from harness.files import untar, weights
from harness.server import ok, refused
from support.models import FOLDER


def test_every_file_of_the_page_is_served_under_a_strict_policy(server):
    for path in Path("server/web").iterdir():
        reply = ok(server.get("/" if path.name == "index.html" else f"/web/{path.name}"))
        assert reply.content == path.read_bytes()
        policy = reply.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    refused(server.get("/web/nothing.js"), 404, "not_found")


def test_a_link_gives_one_result_without_a_key_and_only_its_owner_makes_one(start, tmp_path):
    (tmp_path / "keys").write_text("first\nsecond\n")
    server = start("--api-keys-file", tmp_path / "keys")
    first, second = ({"Authorization": f"Bearer {key}"} for key in ("first", "second"))
    server.http.headers.update(second)
    jobs = [server.job(weights(4, 64, seed=seed)) for seed in (1, 2)]
    results = [server.result(job) for job in jobs]
    urls = [ok(server.post(f"/jobs/{job['id']}/link")).json()["url"] for job in jobs]
    dry = server.job(weights(4, 64), dry_run=True)
    refused(server.post(f"/jobs/{dry['id']}/link"), 404, "not_found", "dry run")
    del server.http.headers["Authorization"]

    assert [ok(server.get(url)).content for url in urls] == results
    assert server.get(urls[0], headers={"Range": "bytes=9-"}).content == results[0][9:]
    assert urls[0].split("=")[1] not in server.log.read_text()
    for wrong in "/download", urls[0][:-1], urls[0][:-1] + "x", urls[0] + "0":
        refused(server.get(wrong), 404, "not_found", "link")
    path = f"/jobs/{jobs[0]['id']}"
    refused(server.post(f"{path}/link"), 401, "unauthorized")
    refused(server.post(f"{path}/link", headers=first), 404, "not_found")
    ok(server.delete(path, headers=second))
    refused(server.get(urls[0]), 404, "not_found")

    with closing(sqlite3.connect(server.data / "jobs.sqlite", isolation_level=None)) as database:
        assert urls[1].split("=")[1] not in str(database.execute("SELECT * FROM links").fetchall())
        database.execute("UPDATE links SET expires = expires - 300e6")
    refused(server.get(urls[1]), 404, "not_found", "expired")

    oldest = ok(server.post(f"/jobs/{jobs[1]['id']}/link", headers=second)).json()["url"]
    for _ in range(1024):
        ok(server.post(f"/jobs/{jobs[1]['id']}/link", headers=second))
    refused(server.get(oldest), 404, "not_found", "expired")


def test_a_link_gives_each_file_of_its_result_and_each_folder_as_a_tar(server):
    pooling = {"1_Pooling/config.json": b"{}" + b" " * 510, "1_Pooling/vocab.txt": b"a"}
    folder = FOLDER | pooling | {"modules.json": b"[]", "1_Pooling2/config.json": b"{}"}
    job = ok(server.send_files(folder, format="compressed-tensors")).json()
    url = ok(server.post(f"/jobs/{job['id']}/link")).json()["url"]
    for name, content in untar(server.result(job)).items():
        assert ok(server.get(f"{url}&file={name}")).content == content
    reply = ok(server.get(f"{url}&file=1_Pooling.tar"))
    assert reply.headers["Content-Disposition"] == 'attachment; filename="1_Pooling.tar"'
    assert untar(reply.content) == pooling
    done = subprocess.run(["tar", "-xO"], input=reply.content, capture_output=True, check=True)
    assert sorted(done.stdout) == sorted(b"".join(pooling.values())) and not done.stderr
    for wrong in ".tar", "1_Pool.tar", "1_Pooling", "config.json.tar", "config.json" * 99:
        refused(server.get(f"{url}&file={wrong}"), 404, "not_found", "no file")


def test_the_page_has_a_field_for_each_option_with_its_choices(page, server):
    # It has a list of its own for `scheme`, always measures, and makes its own requests.
    others = {"scheme", "stats", "dry_run", "source", "webhook", "response", "async"}
    others |= set(page.each("#publish input", "e.id"))
    choices = "[e.name, [...e.options ?? []].map(option => option.value).slice(1)]"
    fields = dict(page.each(".fields [name]", choices))
    options = {each["name"]: each["schema"] for each in server.get("/options").json()["quantize"]}
    assert fields.keys() == options.keys() - others
    assert fields["format"] == options["format"]["enum"] and fields["strict"] == ["true", "false"]
