"""hf:// references, on a mock of the routes that huggingface_hub uses."""

import time

import numpy as np
import pytest

from harness.files import npy, weights
from harness.server import refused
from support.cli import quantd, write_folder
from support.models import FIRST, FOLDER, INDEX, WHOLE
from support.remote import Versioned, put_on_hub, redirect, status

COMMIT = "c0ffee" + "0" * 34
API, FILES = "/api/models/o/m", f"/o/m/resolve/{COMMIT}"


@pytest.fixture
def with_hub(start, remote, elsewhere):
    env = {"HF_ENDPOINT": remote.url + "/", "HF_TOKEN": "hf_s3cret\n"}
    return start("--allow-host", elsewhere.host, env=env)


def publish(hub, revision, folder=""):
    """With a listing of two pages."""
    hub.add(f"{API}/revision/{revision}", status(200, {"sha": COMMIT}))
    hub.add_folder(FILES + folder, FOLDER)
    entries = [{"type": "file", "path": f"{folder}/{name}"[1:]} for name in FOLDER]
    entries.append({"type": "directory", "path": f"{folder}/model.safetensors"[1:]})
    link = f'<{hub.add("/more", status(200, entries[2:]))}?cursor=a,b>; rel="next"'
    hub.add(f"{API}/tree/{COMMIT}{folder}", status(200, entries[:2], Link=link))


@pytest.mark.parametrize(
    "source, revision, folder",
    [
        ("hf://o/m", "main", ""),
        ("hf://models/o/m", "main", ""),
        ("hf://o/m@refs/pr/1/a", "refs/pr/1", "/a"),
        (f"hf://o/m@v1.0/{INDEX}", "v1.0", ""),
        ("hf://o/m@refs%2Fpr%2F1/a%20b/c", "refs/pr/1", "/a b/c"),
    ],
)
def test_a_model_comes_from_one_commit(with_hub, remote, source, revision, folder):
    publish(remote, revision, folder)
    assert with_hub.blob(b"", source=source) == with_hub.blob(WHOLE)
    assert sum("/revision/" in path for path in remote.asked()) == 1
    assert not any("logo" in each.path for each in remote.seen)


def test_a_mirror_that_names_no_commit_is_asked_by_revision(with_hub, remote):
    remote.add("/o/m/resolve/main/w.npy", x := npy(weights(4, 64)))
    assert with_hub.blob(b"", source="hf://o/m/w.npy") == with_hub.blob(x)


def test_the_token_goes_to_the_hub_for_hf_references_and_nowhere_else(with_hub, remote, elsewhere):
    publish(remote, "main")
    remote.add(f"{FILES}/{FIRST}", redirect("/moved"))
    remote.add("/moved", redirect(elsewhere.add("/cdn", FOLDER[FIRST])))
    listing = status(200, [{"type": "file", "path": INDEX}])
    link = f'<{elsewhere.add("/page", listing)}>; rel="next"'
    remote.add(f"{API}/tree/{COMMIT}", status(200, [], Link=link))
    assert with_hub.blob(b"", source="hf://o/m") == with_hub.blob(WHOLE)
    assert {each.headers["Authorization"] for each in remote.seen} == {"Bearer hf_s3cret"}
    remote.seen.clear()
    with_hub.blob(b"", source=remote.url + "/moved")
    assert {each.headers["Authorization"] for each in remote.seen + elsewhere.seen} == {None}


def test_what_the_hub_refuses_is_explained(with_hub, remote):
    remote.add("/api/models/o/gated/tree/main", status(403, X_Error_Code="GatedRepo"))
    remote.add("/api/models/o/html/tree/main", b"<html>")
    endless = status(200, [], Link=f'<{remote.url}/api/models/o/endless/tree/main>; rel="next"')
    remote.add("/api/models/o/endless/tree/main", endless)
    for name, words in ("gated", ["GatedRepo", "HF_TOKEN"]), ("html", ["JSON"]), ("m/w", ["404"]):
        source = f"hf://o/{name}"
        refused(with_hub.send(b"", source=source), 502, "source_failed", source, *words)
    refused(with_hub.send(b"", source="hf://o/endless"), 413, "too_large", "pages")


def test_a_malformed_reference_never_reaches_the_hub(with_hub, remote):
    for rest in "o", "o/", "../m", "u:p@o/m", "o/m@", "o/m@..", "o/m/../x", "o/m/%2e%2e/x", "o/m?a":
        refused(with_hub.send(b"", source=f"hf://{rest}", async_=True), 400, "invalid_option")
    assert not remote.seen


def test_a_data_sets_file_can_be_read(with_hub, remote):
    remote.add("/api/datasets/o/d/revision/main", status(200, {"sha": COMMIT}))
    remote.add(f"/datasets/o/d/resolve/{COMMIT}/w.npy", x := npy(weights(4, 64)))
    assert with_hub.blob(b"", source="hf://datasets/o/d/w.npy") == with_hub.blob(x)


def test_a_rate_limit_is_waited_out_even_past_the_timeout(start, remote):
    server, asked = start("--network-timeout", "1s", env={"HF_ENDPOINT": remote.url}), []

    def limited(request):
        asked.append(time.monotonic())
        is_over = asked[-1] - asked[0] >= 2
        (status(200, {"sha": COMMIT}) if is_over else status(429, RateLimit='"api";r=0;t=2'))(
            request
        )

    publish(remote, "main")
    remote.add(f"{API}/revision/main", limited)
    assert server.blob(b"", source="hf://o/m") == server.blob(WHOLE) and len(asked) == 2


STORED = {
    ".cache/huggingface/token": b"of_home\n",
    "caches/huggingface/token": b"of_xdg",
    "hf/token": b" of_hf_home\r\n",
    "file": b"of_path",
}


@pytest.mark.parametrize(
    "variables, token",
    [
        ({}, "of_home"),
        ({"XDG_CACHE_HOME": "{}/caches"}, "of_xdg"),
        ({"XDG_CACHE_HOME": "{}/caches", "HF_HOME": "~/hf"}, "of_hf_home"),
        ({"HF_HOME": "{}/hf", "HF_TOKEN_PATH": "{}/file"}, "of_path"),
        ({"HF_TOKEN_PATH": "{}/file", "HF_TOKEN": "given"}, "given"),
        ({"HF_HOME": "{}/none"}, None),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "True"}, None),
    ],
)
def test_a_command_finds_the_token_where_huggingface_hub_does(remote, tmp_path, variables, token):
    write_folder(tmp_path, STORED)
    env = {"HOME": str(tmp_path), "XDG_CACHE_HOME": "", "HF_ENDPOINT": remote.url}
    env |= {name: value.format(tmp_path) for name, value in variables.items()}
    remote.add(f"{API}/tree/main", status(401))
    assert "hf auth login" in quantd("inspect", "hf://o/m", env=env, status=1).stderr
    assert {each.headers["Authorization"] for each in remote.seen} == {token and f"Bearer {token}"}


def test_a_server_does_not_lend_its_users_login_to_its_clients(start, remote, tmp_path):
    write_folder(tmp_path, STORED)
    server = start(env={"HF_HOME": str(tmp_path / "hf"), "HF_ENDPOINT": remote.url})
    remote.add(f"{API}/tree/main", status(401))
    refused(server.send(b"", source="hf://o/m"), 502, "source_failed", "HF_TOKEN", "auth login")
    assert {each.headers["Authorization"] for each in remote.seen} == {None}


@pytest.mark.parametrize("source", ["hf://o/m", "hf://o/m/w.npy"])
def test_a_file_that_is_too_large_for_one_reply_comes_in_ranges(
    with_hub, remote, elsewhere, source
):
    file = Versioned(npy(np.arange(17 << 20, dtype="f4")))

    def cdn(request):
        is_bounded = (request.headers["Range"] or "-")[-1] != "-"
        (file if is_bounded else status(400))(request)

    put_on_hub(remote, "o/m", {"w.npy": redirect(elsewhere.add("/cdn", cdn))})
    same = with_hub.blob(b"", source=source, scheme="keep", format="raw") == file.data[-17 << 22 :]
    assert same and file.sent == len(file.data)


def test_a_file_that_comes_in_no_way_is_refused_with_what_works(with_hub, remote):
    put_on_hub(remote, "o/m", {"w.npy": status(400)})
    refused(with_hub.send(b"", source="hf://o/m"), 502, "source_failed", "Xet", "hf download")
