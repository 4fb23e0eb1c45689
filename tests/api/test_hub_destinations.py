"""hf:// as a destination, on a mock of the Hub that huggingface_hub accepts too."""

import io
import json
import signal
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness.files import npy, tar, weights
from harness.server import SANITIZED, fails_to_start, ok, refused, settles, submit, until
from support import seeded
from support.hub import READ, WRITE, Hub
from support.remote import redirect, silence, status
from support.traces import traces

X = npy(weights(4, 64))
MODEL = seeded.folder("Llama", width=64) | {"README.md": b"# A model\n"}
GGUF = {"format": "gguf", "scheme": "q8_0"}
FOLDER = {"format": "compressed-tensors", "scheme": "w8a16", "group_size": 32}
FAMILY = {"format": "gguf", "scheme": "q8_0,q4_0", "group_size": None}
COMMIT = "/api/models/me/m/commit/main"


@pytest.fixture
def hub(remote, elsewhere):
    return Hub(remote, elsewhere)


@pytest.fixture
def start_writer(start, hub):
    """Its token for reading could write, if it were used for that."""
    hub.tokens["hf_ofTheServer"] = {"role": "write"}
    env = {"HF_ENDPOINT": hub.api.url, "HF_TOKEN": "hf_ofTheServer"}
    hosts = "--allow-host", hub.storage.host, "--network-timeout", "5s"
    return lambda *flags: start(*hosts, *flags, env=env)


@pytest.fixture
def writer(start_writer):
    return start_writer()


def publish(server, destination="hf://me/m", body=X, **options):
    options = {"destination_token": WRITE} | (GGUF if body is X else {}) | options
    return server.send(body, destination=destination, **{k: v for k, v in options.items() if v})


def publish_model(server, destination="hf://me/m", **options):
    return publish(server, destination, tar(MODEL), **FOLDER | options)


def files_of(server, job):
    with tarfile.open(fileobj=io.BytesIO(server.result(job))) as archive:
        return {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}


def writes(hub):
    return hub.api.asked("POST") + hub.storage.asked("PUT")


@pytest.mark.parametrize("part_bytes", [1 << 30, 10_000])
def test_a_folder_is_one_commit_to_a_new_private_repository(writer, hub, part_bytes):
    hub.part_bytes = part_bytes
    job = ok(publish_model(writer)).json()
    made = hub.repositories["me/m"]
    assert made.private and len(made.history()) == 2
    assert made.files() == files_of(writer, job) and "model.safetensors" in made.files()
    assert job["result"]["destination"] == "hf://me/m/"
    assert (len(hub.storage.asked("PUT")) > 1) == (part_bytes == 10_000)
    assert {each.headers["Authorization"] for each in hub.api.seen} == {f"Bearer {WRITE}"}
    assert {each.headers["Authorization"] for each in hub.storage.seen} == {None}


def test_a_file_goes_into_the_folder_or_has_the_name_that_is_given(writer, hub):
    for destination, branch, folder in [
        ("hf://me/m", "main", ""),
        ("hf://models/me/m/v1.5", "main", "v1.5/"),
        ("HF://me/m@runs%2F7/a%20b/", "runs/7", "a b/"),
        ("hf://me/m/sizes/mine.gguf", "main", "sizes/"),
    ]:
        job = ok(publish(writer, destination)).json()
        [path] = hub.repositories["me/m"].history(branch)[-1].changed
        given = writer.get(job["result"]["url"]).headers["Content-Disposition"].split('"')[1]
        assert path == folder + ("mine.gguf" if "mine" in destination else given)
        assert hub.repositories["me/m"].files(branch)[path] == writer.result(job)
        again = writer.blob(b"", "/dequantize", source=job["result"]["destination"])
        assert again == writer.blob(writer.result(job), "/dequantize")
    assert len(hub.repositories["me/m"].history()) == 4


def test_what_lfs_storage_has_already_is_not_sent_again(writer, hub):
    first, second = (ok(publish_model(writer, f"hf://me/{name}")).json() for name in "ab")
    assert len(hub.storage.asked("PUT")) == 1
    assert hub.repositories["me/b"].files() == files_of(writer, first) == files_of(writer, second)


def test_a_large_file_is_never_held_in_memory(writer, hub):
    hub.part_bytes = 16 << 20
    big = np.arange(24 << 20, dtype="f4")
    options = {"scheme": "keep", "format": "raw", "async_": True}
    before = writer.peak_memory()
    job = writer.finished(publish(writer, body=npy(big), **options).json())
    assert list(hub.repositories["me/m"].files().values()) == [big.tobytes()], job
    assert SANITIZED or writer.peak_memory() - before < big.nbytes


def test_nothing_becomes_public_unless_that_is_asked(writer, hub):
    hub.add("me/open", {}, private=False)
    hub.add("me/closed", {})
    refused(publish(writer, "hf://me/open"), 400, "invalid_option", "me/open", "`public`")
    assert not writes(hub)
    for name, private in ("open", False), ("new", False), ("closed", True):
        ok(publish(writer, f"hf://me/{name}", public=True))
        made = hub.repositories[f"me/{name}"]
        assert made.private == private and len(made.files()) == 1


def test_an_endpoint_that_ignores_the_wish_for_privacy_gets_no_file(writer, hub):
    def create(request):
        hub.add("me/m", {}, private=False)
        request.reply(200, b"{}")

    hub.api.add("/api/repos/create", create)
    refused(publish(writer), 400, "invalid_option", "public")
    assert writes(hub) == ["/api/repos/create"]


def test_a_repository_that_turns_public_during_the_upload_gets_no_commit(writer, hub):
    made = hub.add("me/m", {})

    def store(request):
        made.private = False
        hub(request)

    hub.storage.otherwise = store
    refused(publish(writer), 400, "invalid_option", "public")
    assert made.files() == {}


def scoped(name, *permissions):
    scope = {"entity": {"name": name}, "permissions": list(permissions)}
    return {"role": "fineGrained", "fineGrained": {"scoped": [scope]}}


def test_a_token_that_cannot_write_there_is_refused_before_the_source_is_read(writer, hub):
    hub.add("me/old", {})
    hub.add("others/open", {}, private=False)
    hub.orgs["readers"] = "read"
    hub.tokens |= {"one": scoped("me/old", "repo.write"), "see": scoped("me", "repo.content.read")}
    for token, name, words in [
        ("revoked", "me/m", "does not accept the token"),
        ("revoked", "others/open", "does not accept the token"),
        (READ, "me/m", "may not create"),
        (READ, "me/old", "may not write"),
        (WRITE, "others/open", "may not write"),
        (WRITE, "others/m", "may not create"),
        (WRITE, "readers/m", "may not create"),
        ("one", "me/m", "may not create"),
        ("see", "me/m", "may not create"),
    ]:
        reply = publish(writer, f"hf://{name}", b"", source="hf://o/in", destination_token=token)
        refused(reply, 502, "destination_failed", "`destination`", words)
    assert not writes(hub) and not any("o/in" in path for path in hub.api.asked())


def test_each_kind_of_token_that_can_write_there_does(writer, hub):
    hub.add("me/old", {})
    hub.tokens |= {"one": scoped("me/old", "repo.write"), "all": scoped("team", "repo.write")}
    for token, name in ("one", "me/old"), ("all", "team/a"), (f" {WRITE}\r\n", "team/b"):
        ok(publish(writer, f"hf://{name}", destination_token=token))
        assert len(hub.repositories[name].files()) == 1


def test_a_dry_run_tries_the_token_and_creates_nothing(writer, hub):
    ok(publish(writer, dry_run=True))
    refused(publish(writer, dry_run=True, destination_token=READ), 502, "destination_failed")
    assert not writes(hub)


def test_the_operators_token_writes_only_where_it_was_given_for(start_writer, hub, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbf" + WRITE.encode() + b"\r\n")
    places = "--hf-destination", "Team", "--hf-destination", "me/m"
    server = start_writer("--hf-write-token-file", tmp_path / "token", *places)
    for name in "me/m2", "me/other", "teams/m":
        reply = publish(server, f"hf://{name}", destination_token=None, async_=True)
        refused(reply, 403, "forbidden_source", name, "`destination_token`")
    assert not hub.api.seen
    for name in "me/m", "team/any":
        ok(publish(server, f"hf://{name}", destination_token=None))
        assert len(hub.repositories[name].files()) == 1
    refused(publish(server, destination_token=READ), 502, "destination_failed", "may not write")


def test_the_token_for_reading_never_writes(writer, hub):
    refused(publish(writer, destination_token=None), 403, "forbidden_source", "no token")
    assert not hub.api.seen


def test_the_operators_settings_are_checked_at_start(tmp_path):
    (tmp_path / "token").write_text(f"HF_TOKEN = {WRITE}")
    token, place = ("--hf-write-token-file", tmp_path / "token"), ("--hf-destination", "me")
    assert "go together" in fails_to_start(tmp_path, *token)
    assert "go together" in fails_to_start(tmp_path, *place)
    assert "an owner or" in fails_to_start(tmp_path, *token, "--hf-destination", "hf://me/*")
    said = fails_to_start(tmp_path, *token, *place)
    assert "one token" in said and WRITE not in said


def test_what_could_never_be_written_is_refused_at_once(writer, hub):
    names = "me", "me/m@", "me/m/../x", "me/a--b", "me/m.git", "me/" + "m" * 97, "datasets/me/d"
    for name in *names, "me/m/.git", "me/m/a//b", "me/m@" + "a" * 40:
        refused(publish(writer, f"hf://{name}", async_=True), 400, "invalid_option", "destination")
    refused(publish(writer, "me/m"), 400, "invalid_option", "hf://owner/name")
    refused(publish(writer, "s3://b/k"), 400, "invalid_option", "hf://")
    for token in " ", f"Bearer {WRITE}", f"{WRITE}\r\nX-More: 1":
        problem = refused(publish(writer, destination_token=token), 400, "invalid_option", "token")
        assert WRITE not in problem["detail"]
    assert not hub.api.seen


def test_a_repository_that_has_moved_is_not_followed(writer, hub):
    hub.api.add("/api/models/me/m", redirect(hub.storage.url + "/api/models/me/new"))
    refused(publish(writer), 502, "destination_failed", "present name")
    assert not hub.storage.seen


def test_storage_that_is_no_public_host_needs_to_be_allowed(start, hub):
    server = start(env={"HF_ENDPOINT": hub.api.url})
    refused(publish(server), 403, "forbidden_source", "--allow-host")
    assert not hub.storage.seen


def test_a_job_does_not_replace_its_own_source(writer, hub):
    source = hub.add("me/m", MODEL)
    hub.repositories["me/M"] = source
    for name in "me/m", "me/M", f"me/m@{source.history()[-1].id}":
        reply = publish(writer, body=b"", source=f"hf://{name}", **FOLDER)
        refused(reply, 400, "invalid_option", "which this job reads")
    assert not writes(hub)
    for place, options in ("", GGUF), ("/int8", FOLDER), ("@int8", FOLDER):
        ok(publish(writer, f"hf://me/m{place}", b"", source="hf://me/m", **options))
    assert source.files().items() > MODEL.items()
    assert source.files("int8")["model.safetensors"] == source.files()["int8/model.safetensors"]


@pytest.mark.parametrize("name", ["model-00001-of-00002.safetensors", "adapter_config.json"])
def test_a_model_is_not_put_beside_foreign_weights(writer, hub, name):
    hub.add("me/m", {name: b"theirs", f"sub/{name}": b"theirs"})
    for place in "", "/sub", "@new":
        refused(publish_model(writer, f"hf://me/m{place}"), 400, "invalid_option", name)
    assert not writes(hub)
    ok(publish_model(writer, "hf://me/m/empty"))
    assert {each.headers["Authorization"] for each in hub.api.seen} == {f"Bearer {WRITE}"}


def test_a_readme_is_replaced_only_while_it_is_quantds_own(writer, hub):
    ok(publish_model(writer, **FAMILY))
    made = hub.repositories["me/m"]
    card = made.files()["README.md"]
    ok(publish_model(writer, **FAMILY))
    assert "README.md" in made.history()[-1].changed and "README.quantd.md" not in made.files()
    made.commit({"README.md": b"Mine"}, "Update README.md")
    for _ in range(2):
        ok(publish_model(writer, **FAMILY))
        assert (made.files()["README.md"], made.files()["README.quantd.md"]) == (b"Mine", card)


def test_a_family_keeps_the_readme_of_its_own_source(writer, hub):
    source = hub.add("me/m", MODEL)
    made = files_of(writer, ok(publish(writer, body=b"", source="hf://me/m", **FAMILY)).json())
    made["README.quantd.md"] = made.pop("README.md")
    assert source.files() == MODEL | made and len(source.history()) == 3
    assert not any(WRITE.encode() in data for data in made.values())


def test_no_folder_of_a_family_is_put_beside_foreign_weights(writer, hub):
    job = ok(publish_model(writer, scheme="w8a16,w4a16")).json()
    made = hub.repositories["me/m"]
    assert made.files() == files_of(writer, job)
    foreign = f"{job['family'][1]['files'][0].split('/')[0]}/theirs.safetensors"
    made.commit({foreign: b"theirs"})
    refused(publish_model(writer, scheme="w8a16,w4a16"), 400, "invalid_option", foreign)


def test_a_file_that_git_would_ignore_fails_the_job(writer, hub):
    hub.ignored.add("model.safetensors")
    refused(publish_model(writer), 502, "destination_failed", "model.safetensors", ".gitignore")
    assert hub.repositories["me/m"].files() == {}


def test_a_failed_upload_commits_nothing_and_a_passing_fault_is_tried_again(writer, hub):
    hub.part_bytes = 10_000
    hub.storage.otherwise = status(403)
    problem = refused(publish_model(writer), 502, "destination_failed", "model.safetensors", "403")
    assert hub.repositories["me/m"].files() == {} and "s3cret" not in problem["detail"]
    answers = [hub, status(503)]
    hub.storage.otherwise = lambda request: (answers.pop(0) if answers else hub)(request)
    job = ok(publish_model(writer)).json()
    assert hub.repositories["me/m"].files() == files_of(writer, job)


def test_what_the_hub_says_is_passed_on_unless_it_has_the_token(writer, hub):
    hub.api.add(COMMIT, status(403, X_Error_Message="Private storage limit reached"))
    refused(publish(writer), 502, "destination_failed", "storage limit")
    hub.api.add(COMMIT, status(400, X_Error_Message=f"Bad header: Bearer {WRITE}"))
    assert WRITE not in refused(publish(writer), 502, "destination_failed", "400")["detail"]


def test_malformed_instructions_for_lfs_fail_the_job(writer, hub):
    def answer(change):
        def reply(request):
            [asked] = json.loads(request.body)["objects"]
            status(200, {"objects": [asked | change]})(request)

        return reply

    href = {"href": hub.storage.url}
    for change, words in [
        ({"error": {"code": 422, "message": "Too large"}}, "Too large"),
        ({"oid": "other"}, "malformed"),
        ({"actions": {"upload": {}}}, "malformed"),
        ({"actions": {"upload": href | {"header": {"chunk_size": "0"}}}}, "malformed"),
        ({"actions": {"upload": href | {"header": {"chunk_size": 10}}}}, "malformed"),
    ]:
        hub.api.add("/me/m.git/info/lfs/objects/batch", answer(change))
        refused(publish(writer), 502, "destination_failed", words)
    assert hub.repositories["me/m"].files() == {}


def test_a_commit_whose_reply_is_lost_is_made_once(writer, hub):
    def lose_reply(request):
        hub.commit(request, "me/m", "main")
        request.close_connection = True

    hub.api.add(COMMIT, [lose_reply, hub])
    ok(publish(writer))
    assert len(hub.repositories["me/m"].history()) == 2


def test_a_commit_that_another_overtakes_is_made_after_it(writer, hub):
    made = hub.add("me/m", {})

    def overtake(request):
        made.commit({"theirs": b"1"})
        hub(request)

    hub.api.add(COMMIT, [overtake, hub])
    ok(publish(writer, "hf://me/m/ours.gguf"))
    assert [each.changed for each in made.history()[2:]] == [["theirs"], ["ours.gguf"]]


def test_jobs_that_publish_to_one_new_repository_at_once_all_do(writer, hub):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda name: ok(publish(writer, f"hf://me/m/{name}.gguf")), "abc"))
    assert sorted(hub.repositories["me/m"].files()) == ["a.gguf", "b.gguf", "c.gguf"]


def stalled_upload(server, hub, **options):
    reached = threading.Event()
    hub.storage.otherwise = lambda request: (reached.set(), silence(request))
    job = submit(server, X, destination="hf://me/m", destination_token=WRITE, **GGUF | options)
    until(reached.is_set)
    hub.storage.otherwise = hub
    return job


def test_no_trace_of_the_token_shows_or_stays_however_its_job_ends(writer, hub):
    hook = hub.api.add("/hook", status(204))
    jobs = [stalled_upload(writer, hub, webhook=hook)]
    path = f"/jobs/{jobs[0]['id']}"
    settles(lambda: writer.get(path).json()["progress"].get("transfer"), "upload")
    shown = [writer.get(path).text, writer.get("/jobs").text]
    assert traces(writer, WRITE)
    ok(writer.delete(path))
    assert writer.finished(jobs[0])["status"] == "cancelled"
    assert hub.repositories["me/m"].files() == {}
    for name in "me/m", "others/m":
        jobs.append(publish(writer, f"hf://{name}", async_=True, webhook=hook).json())
    ends = [writer.finished(job) for job in jobs]
    assert [each["status"] for each in ends] == ["cancelled", "succeeded", "failed"]
    bodies = []
    hub.api.add("/last", lambda request: (bodies.append(request.body), request.reply(204)))
    shown.append(ok(publish(writer, webhook=hub.api.url + "/last")).text)
    until(lambda: bodies)
    shown.append(hub.repositories["me/m"].history())
    assert WRITE not in str([shown, jobs, ends, bodies, writer.log.read_text()])
    settles(lambda: traces(writer, WRITE), [])


def test_no_refusal_of_a_request_quotes_its_token(writer):
    url, field = "/quantize?destination=hf://me/m", "destination_token"
    file = {"file": ("w.npy", X)}
    for reply in [
        writer.post(f"{url}&{field}={WRITE}&{field}={WRITE}2", content=X),
        writer.post(f"{url}&destination_tokn={WRITE}", content=X),
        writer.post(f"{url}&{field}={READ}", data={field: WRITE}, files=file),
        writer.post(url, json={field: [WRITE], "data": [1]}),
        writer.post(url, json={field: {"token": WRITE}, "data": [1]}),
        writer.post(url, content=f'{{"data": [1], "{field}" "{WRITE}"}}'),
        writer.post(url, content=f'{{"data": [1], "{field}": {WRITE}}}'),
    ]:
        assert "s3cret" not in reply.text
    assert "s3cret" not in writer.log.read_text()


def test_a_job_still_has_its_token_after_a_crash(start_writer, hub):
    server = start_writer()
    job = stalled_upload(server, hub)
    server.stop(signal.SIGKILL)
    server = start_writer()
    result = server.result(server.finished(job))
    assert list(hub.repositories["me/m"].files().values()) == [result]
    settles(lambda: traces(server, WRITE), [])
