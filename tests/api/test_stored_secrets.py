"""What a server keeps of the secrets in URLs, and what it removes from its data folder."""

import os
import signal

import pytest

from harness.files import npy, weights
from harness.server import ok, settles, submit, until
from support.remote import Held, status
from support.traces import traces

X = npy(weights(4, 64))
SECRET = "s3cretS3CRET"
ID = "0123456789abcdef" * 2


def secret(url, length=1):
    return url.replace("//", f"//me:{SECRET}@") + f"?sig={SECRET * length}"


def test_no_trace_of_a_urls_secrets_stays_once_its_job_has_ended(start, remote):
    server, held = start("--allow-host", remote.host), Held(X)
    hook = secret(remote.add("/hook", status(204)))
    jobs = [
        submit(server, source=secret(remote.add(path, answer), length), webhook=hook)
        for length in (1, 500)  # SQLite gives a long text pages of its own
        for path, answer in (("/w", X), ("/gone", status(404)), ("/held", held))
    ]
    until(held.reached.is_set)
    assert traces(server, SECRET)
    for job in jobs[2::3]:
        ok(server.delete(f"/jobs/{job['id']}"))
    ends = [server.finished(job)["status"] for job in jobs]
    assert ends == ["succeeded", "failed", "cancelled"] * 2
    server.job(b"", source=secret(f"{remote.url}/w"), webhook=hook)
    settles(lambda: len(remote.asked("POST")), 7)
    settles(lambda: traces(server, SECRET), [])
    assert {each.query for each in remote.seen if each.method == "POST"} == {f"sig={SECRET}"}


def test_a_job_still_has_its_whole_url_after_a_crash(start, remote):
    server, held = start("--allow-host", remote.host), Held(X)
    job = submit(server, source=secret(remote.add("/w", held)))
    until(held.reached.is_set)
    server.stop(signal.SIGKILL)
    remote.add("/w", X)
    remote.seen.clear()
    server = start("--allow-host", remote.host)
    assert server.result(server.finished(job)) == server.blob(X)
    assert remote.seen[0].query == f"sig={SECRET}" and remote.seen[0].headers["Authorization"]
    until(lambda: not traces(server, SECRET))


@pytest.mark.not_on("cluster", reason="a replica's files belong to no row")
def test_only_quantds_own_names_are_swept(start, tmp_path):
    own = [f"blobs/{name}" for name in (f"{ID}.result", f"{ID}.result-{ID}", f"spool-{ID}")]
    own += [f"blobs/{ID}.input-12", f"blobs/{ID}.scratch", f"cache/{ID}.part"]
    own += [f"urls/{ID}.request", f"urls/{ID}.webhook", f"urls/{ID}.request.new"]
    names = "notes.txt", "spool-1.wav", f"{ID}.jpg", f"{ID}.result.bak", "a.input-1", f"{ID}.input-"
    others = [f"{folder}/{name}" for folder in ("blobs", "cache", "urls") for name in names]
    others += [f"blobs/{ID}", f"blobs/sha256-{ID}{ID}", f"urls/{ID}.request.bak", "secret.new"]
    for name in own + others:
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).write_text("mine")
    server = start("--max-cache", 0)
    assert [name for name in own + others if (server.data / name).exists()] == others


def test_no_other_user_can_read_what_is_stored_in_a_folder_that_is_open(start, tmp_path):
    (tmp_path / "data").mkdir(0o755)
    server = start(preexec_fn=lambda: os.umask(0o022))
    server.job(X)
    assert [path.name for path in server.data.rglob("*") if path.stat().st_mode & 0o077] == []
