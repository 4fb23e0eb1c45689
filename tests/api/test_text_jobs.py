"""A long job with `text`: its progress, its cancelling, and how it goes on after a stop."""

import json
import signal

import pytest

from support import seeded
from support.files import npy, tar
from support.forward import ids_for, send
from support.server import ok, settles, until

LAYERS = 8
FOLDER = seeded.folder("Llama", width=64, num_hidden_layers=LAYERS)
IDS = ids_for(5000)
OPTIONS = {"scheme": "q4_0", "format": "gguf", "tokens": 512, "context": 128}
# The scalar kernels are slow enough for a test to watch.
SLOW = "--isa", "scalar", "--threads", 1, "--drain-time", "1ms"


def started(server, **options):
    return ok(send(server, FOLDER, IDS, async_=True, **OPTIONS | options)).json()


def progress_of(server, job):
    return server.get(f"/jobs/{job['id']}").json()["progress"]


def test_progress_goes_by_phase_and_layer_and_tells_the_time_left(start):
    server = start(*SLOW)
    with server.http.stream("GET", f"/jobs/{started(server)['id']}/events") as events:
        jobs = [json.loads(line[5:]) for line in events.iter_lines() if line.startswith("data:")]
    seen = [job["progress"] for job in jobs if "phase" in job["progress"]]
    places = [(["rounding", "evaluating"].index(p["phase"]), p["layer"]) for p in seen]
    assert len(set(places)) > 1 and {p["layers"] for p in seen} == {LAYERS}
    done = [p["done_bytes"] for p in seen]
    assert done == sorted(done) and any(p.get("seconds_left", 0) > 0 for p in seen)
    assert jobs[-1]["status"] == "succeeded" and "phase" not in jobs[-1]["progress"]
    assert jobs[-1]["progress"]["done_bytes"] == jobs[-1]["progress"]["total_bytes"]


@pytest.mark.parametrize(
    "phase, options",
    [
        ("rounding", {}),
        ("calibrating", {"rounding": "nearest"}),
        ("measuring", {"scheme": "auto", "target_bpw": 6}),
    ],
)
def test_a_cancelled_job_stops_and_leaves_no_files(start, phase, options):
    server = start(*SLOW)
    with server.storing_nothing():
        job = started(server, tokens=4096, **options)
        until(lambda: progress_of(server, job).get("phase") == phase)
        ok(server.delete(f"/jobs/{job['id']}"))
        job = server.finished(job)
    assert job["status"] == "cancelled"
    assert job["progress"]["done_bytes"] < job["progress"]["total_bytes"] / 2


@pytest.mark.not_on("cluster", reason="another replica may take the job, and so starts it anew")
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_stopped_job_goes_on_from_its_layer_to_the_same_bytes(server, start, how):
    whole = ok(send(server, FOLDER, IDS, **OPTIONS)).json()
    first = start(*SLOW)
    job = started(first)
    until(lambda: progress_of(first, job).get("layer", 0) >= LAYERS // 2)
    first.stop(how)
    second = start(*SLOW)
    resumed = until(lambda: "phase" in (found := progress_of(second, job)) and found)
    assert resumed["phase"] == "evaluating" or resumed["layer"] >= LAYERS // 2
    job = second.finished(job)
    assert second.result(job) == server.result(whole) and job["quality"] == whole["quality"]
    assert [t["stats"] for t in job["tensors"]] == [t["stats"] for t in whole["tensors"]]
    settles(second.stored_files, [f"{job['id']}.result"])


@pytest.mark.not_on("cluster", reason="another replica may take the job, and so starts it anew")
def test_a_job_whose_model_changed_meanwhile_starts_anew(server, start, tmp_path):
    other = seeded.folder("Llama", width=64, num_hidden_layers=LAYERS, rope_theta=99.0)
    (tmp_path / "m.tar").write_bytes(tar(FOLDER))
    first = start(*SLOW, "--file-root", tmp_path)
    form = {"text": ("t.npy", npy(IDS)), "source": (None, f"file://{tmp_path}/m.tar")}
    job = ok(first.post("/quantize", params=OPTIONS | {"async": True}, files=form)).json()
    until(lambda: progress_of(first, job).get("layer", 0) >= 2)
    first.stop(signal.SIGKILL)
    (tmp_path / "m.tar").write_bytes(tar(other))
    second = start("--file-root", tmp_path)
    wanted = ok(send(server, other, IDS, response="blob", **OPTIONS)).content
    assert second.result(second.finished(job)) == wanted
