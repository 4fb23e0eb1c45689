"""`-o hf://owner/name` commits the result, with the user's own token. The Hub is a mock."""

import base64
import hashlib
import json
from pathlib import Path

import pytest

from support import seeded
from support.cli import contents, quantd, write_folder
from support.hub import READ, WRITE, Hub
from support.remote import status


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch, remote, elsewhere):
    monkeypatch.chdir(tmp_path)
    write_folder(Path("tiny"), seeded.folder("Llama", width=64))
    return Hub(remote, elsewhere)


@pytest.fixture
def run(hub, tmp_path):
    def run_one(*words, token=WRITE, **keywords):
        env = {"HF_ENDPOINT": hub.api.url, "HF_TOKEN": token, "HF_TOKEN_PATH": f"{tmp_path}/token"}
        done = quantd("quantize", *words, "--allow-host", hub.storage.host, env=env, **keywords)
        assert WRITE not in done.stdout + done.stderr
        return done

    return run_one


@pytest.mark.parametrize("scheme", ["q8_0", "q8_0,q4_0"])
def test_it_commits_what_a_folder_would_get_and_keeps_it_private(run, hub, scheme):
    before = contents()
    assert run("tiny", "-o", "hf://me/tiny", "--scheme", scheme).stdout.startswith("Wrote hf://me/")
    assert contents() == before
    run("tiny", "-o", "local/", "--scheme", scheme)
    repository = hub.repositories["me/tiny"]
    assert repository.files().items() >= contents(Path("local")).items()
    assert repository.private and len(repository.history()) == 2


def test_a_stored_login_will_do_and_public_is_asked_for(run, hub):
    Path("token").write_text(WRITE + "\n")
    report = json.loads(run("tiny", "-o", "hf://me/tiny", "--public", "--json", token="").stdout)
    assert report["result"]["destination"].startswith("hf://me/tiny")
    assert not hub.repositories["me/tiny"].private


@pytest.mark.parametrize(
    "words, token, code, why",
    [
        (["-o", "hf://me/tiny"], "", 2, "hf auth login"),
        (["-o", "hf://me"], WRITE, 2, "hf://owner/name"),
        (["-o", "m.gguf", "--public"], WRITE, 2, "--public needs -o hf://"),
        (["--destination", "hf://me/tiny"], WRITE, 2, "use -o hf://"),
        (["-o", "ftp://me/tiny"], WRITE, 2, "OUT must be a path, hf://"),
        (["-o", "hf://me/tiny", "--dry-run", "--public"], WRITE, 0, ""),
    ],
)
def test_a_mistake_or_a_dry_run_asks_nothing_of_the_hub(run, hub, words, token, code, why):
    assert why in run("tiny", *words, token=token, status=code).stderr
    assert not hub.api.seen


def test_a_token_that_cannot_write_fails_before_the_download(run, hub):
    hub.add("them/model", contents(Path("tiny")), private=False)
    assert "token" in run("hf://them/model", "-o", "hf://me/tiny", token=READ, status=1).stderr
    assert not [each for each in hub.api.seen if "them/model" in each.path]


@pytest.mark.parametrize(
    "out, options", [("out", {"destination": "hf://me/tiny"}), ("hf://me/tiny", {"public": True})]
)
def test_an_input_cannot_say_where_the_result_goes(run, hub, out, options):
    Path("a.json").write_text(json.dumps(options | {"data": [[0, 1], [2, 3]]}))
    assert "command line" in run("a.json", "-o", out, status=2).stderr
    assert not any(repository.files() for repository in hub.repositories.values())


def test_a_bucket_gets_the_file_with_the_users_credentials(remote):
    """The command and its job each try the destination, by beginning an upload and aborting it."""
    begun = b"<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>"
    remote.add("/ours/m.gguf", 2 * [begun, status(204)] + [status(200)])
    env = {"AWS_ACCESS_KEY_ID": "me", "AWS_SECRET_ACCESS_KEY": "s", "AWS_ENDPOINT_URL": remote.url}
    for out in "s3://ours/m.gguf", "m.gguf":
        assert quantd("quantize", "tiny", "-o", out, env=env).stdout.startswith(f"Wrote {out} (")
    put = remote.seen[-1]
    digest = base64.b64encode(hashlib.md5(Path("m.gguf").read_bytes()).digest()).decode()
    assert (put.method, put.headers["Content-MD5"]) == ("PUT", digest)
    assert "Credential=me/" in put.headers["Authorization"]
