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
        (["-o", "hf://me/tiny", "--dry-run"], "", 2, "hf auth login"),
    ],
)
def test_a_mistake_asks_nothing_of_the_hub(run, hub, words, token, code, why):
    assert why in run("tiny", *words, token=token, status=code).stderr
    assert not hub.api.seen


def test_a_dry_run_plans_the_same_job_and_tries_the_token_but_writes_nothing(run, hub):
    line = "tiny", "-o", "hf://me/tiny", "--public", "--json"
    assert "token" in run(*line, "--dry-run", token=READ, status=1).stderr
    planned = json.loads(run(*line, "--dry-run").stdout)
    assert not hub.repositories and not hub.api.asked("POST")
    made = json.loads(run(*line).stdout)
    assert (planned["name"], planned["size_bytes"]) == ("tiny-Q4_K_M", made["size_bytes"])


@pytest.mark.parametrize(
    "place, words, stem",
    [
        ("", [], "tiny-Q8_0"),
        ("/v1", ["--name", "other"], "v1/other-Q8_0"),
        ("/m.gguf", [], "m"),
        ("/v1/m.q8.gguf", [], "v1/m.q8"),
    ],
)
def test_the_parts_of_a_gguf_are_named_as_on_a_disk(run, hub, place, words, stem):
    words = [*words, "--scheme", "q8_0", "--split-size", "40kB"]
    run("tiny", "-o", f"hf://me/c{place}", *words)
    Path("local/v1").mkdir(parents=True)
    run("tiny", "-o", f"local{place}", *words)
    files = hub.repositories["me/c"].files()
    assert f"{stem}-00002-of-{len(files):05}.gguf" in files
    assert files == {name: Path("local", name).read_bytes() for name in files}


def test_parts_replace_neither_those_of_another_size_nor_their_source(run, hub):
    split = "--split-size", "40kB"
    run("tiny", "-o", "hf://me/c", "--scheme", "q4_0", *split)
    first = hub.repositories["me/c"].files()
    run("tiny", "-o", "hf://me/c", "--scheme", "iq4_nl", *split)
    both = hub.repositories["me/c"].files()
    assert both.items() > first.items() and len(both) == 2 * len(first)
    again = f"hf://me/c/{min(first)}", "-o", "hf://me/c/tiny-Q4_0.gguf", "--scheme", "q4_0"
    assert "which this job reads" in run(*again, *split, status=2).stderr
    assert hub.repositories["me/c"].files() == both


def test_a_safetensors_file_joins_a_model_only_under_a_name_that_is_given(run, hub):
    model = contents(Path("tiny"))
    source, line = hub.add("me/src", model), ("hf://me/src", "--scheme", "int4", "-o")
    for out in "hf://me/src", "hf://me/src@new":
        assert "is a model's folder" in run(*line, out, status=2).stderr
    assert source.files() == model and list(source.branches) == ["main"]
    for out in "hf://me/src/int4", "hf://me/src/mine.safetensors":
        run(*line, out)
    assert source.files().keys() - model.keys() == {"int4/src-int4.safetensors", "mine.safetensors"}


@pytest.mark.parametrize("token", [WRITE, ""])
def test_a_data_set_that_is_named_as_a_model_gets_a_hint(run, hub, token):
    hub.add("me/m", {"a.txt": b"Some text."}, private=False)
    for text, is_hinted in ("me/ds", True), ("datasets/me/ds", False), ("me/m/b.txt", False):
        done = run("tiny", "-o", "m.gguf", "--text", f"hf://{text}", token=token, status=1)
        assert ("write hf://datasets/me/" in done.stderr) == is_hinted, done.stderr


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
