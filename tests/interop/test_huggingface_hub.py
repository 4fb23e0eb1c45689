"""huggingface_hub and quantd on one mock of the Hub: each reads what the other wrote."""

from pathlib import Path

import pytest
from huggingface_hub import HfApi, constants, get_session
from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError

from harness.server import ok
from support import seeded
from support.cli import contents, write_folder
from support.hub import READ, WRITE, Hub

MODEL = seeded.folder("Llama", width=64) | {"README.md": b"# A model\n"}
OPTIONS = {"format": "compressed-tensors", "scheme": "w8a16", "group_size": 32}


@pytest.fixture
def hub(remote, elsewhere, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)

    def stay_on_the_mock(request):
        assert request.url.netloc.decode() in (remote.host, elsewhere.host), request.url

    hooks = get_session().event_hooks
    monkeypatch.setitem(hooks, "request", [stay_on_the_mock, *hooks["request"]])
    return Hub(remote, elsewhere)


@pytest.fixture
def api(hub):
    return HfApi(hub.api.url, WRITE)


@pytest.fixture
def writer(start, hub):
    return start(
        "--allow-host", hub.storage.host, env={"HF_ENDPOINT": hub.api.url, "HF_TOKEN": READ}
    )


def downloaded(api, name, tmp_path, **keywords):
    found = contents(Path(api.snapshot_download(name, cache_dir=tmp_path / "cache", **keywords)))
    return {path: data for path, data in found.items() if data is not None}


@pytest.mark.parametrize("part_bytes", [1 << 30, 10_000])
def test_what_one_uploads_the_other_reads(api, hub, writer, tmp_path, part_bytes):
    hub.part_bytes = part_bytes
    write_folder(tmp_path / "model", MODEL)
    api.create_repo("me/original", private=True)
    api.upload_folder(repo_id="me/original", folder_path=tmp_path / "model")
    assert (len(hub.storage.asked("PUT")) > 1) == (part_bytes == 10_000)
    assert downloaded(api, "me/original", tmp_path) == MODEL

    to = {"destination": "hf://team/small@int8/v1", "destination_token": WRITE}
    job = writer.job(b"", source="hf://me/original", **OPTIONS | to)
    made = {f"v1/{f['name']}": ok(writer.get(f["url"])).content for f in job["result"]["files"]}
    assert downloaded(api, "team/small", tmp_path, revision="int8") == made
    assert api.repo_info("team/small").private
    ours, _ = api.list_repo_commits("team/small", revision="int8")
    assert ours.title == f"Upload {len(made)} files with quantd"
    [config] = api.get_paths_info("team/small", "v1/config.json", expand=True, revision="int8")
    assert config.last_commit.oid == ours.commit_id
    with pytest.raises(RepositoryNotFoundError):
        api.repo_info("team/small", token=False)


def test_a_readme_that_huggingface_hub_uploaded_is_kept(api, writer, tmp_path):
    api.create_repo("me/m", private=True)
    api.upload_file(repo_id="me/m", path_in_repo="README.md", path_or_fileobj=b"Mine")
    family = {"format": "gguf", "scheme": "q8_0,q4_0"}
    ok(writer.send_files(MODEL, destination="hf://me/m", destination_token=WRITE, **family))
    found = downloaded(api, "me/m", tmp_path)
    assert found["README.md"] == b"Mine" and b"Q4_0" in found["README.quantd.md"]


def test_the_routes_by_which_quantd_prepares_are_huggingface_hubs(api, hub):
    api.create_repo("me/m", private=True)
    api.create_branch("me/m", branch="runs/7")
    api.auth_check("me/m", write=True)
    assert api.whoami()["name"] == "me" and "runs/7" in hub.repositories["me/m"].branches
    with pytest.raises(HfHubHTTPError, match="403"):
        api.auth_check("me/m", write=True, token=READ)
    file = {"repo_id": "me/m", "path_in_repo": "a", "parent_commit": api.repo_info("me/m").sha}
    api.upload_file(path_or_fileobj=b"1", **file)
    with pytest.raises(HfHubHTTPError, match="412"):
        api.upload_file(path_or_fileobj=b"2", **file)
