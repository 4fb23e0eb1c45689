"""What results are called, what a GGUF says of itself, and the defaults of a bare request."""

import gguf
import pytest

from harness.files import npy, tar, weights
from harness.server import ok, refused
from support import seeded
from support.forward import ids_for, send

FOLDER = seeded.folder("Llama", width=256)
IDS = ids_for(2000)


def under(path, folder=FOLDER):
    return {f"{path}/{name}": data for name, data in folder.items()}


def gguf_of(server, files, text=None, **options):
    return ok(send(server, files, text, format="gguf", response="blob", **options)).content


def pairs_of(tmp_path, blob, start):
    (tmp_path / "read.gguf").write_bytes(blob)
    fields = gguf.GGUFReader(tmp_path / "read.gguf").fields
    return {key[len(start) :]: f.contents() for key, f in fields.items() if key.startswith(start)}


@pytest.mark.parametrize(
    "path, name",
    [
        ("runs/my-lora", "my-lora"),
        ("C:\\runs\\Qwen2.5-0.5B", "Qwen2.5-0.5B"),
        ("out/sft/checkpoint-500", "sft-checkpoint-500"),
        ("hub/models--Owner--Tiny-1B/snapshots/0a1b2c", "Tiny-1B"),
        ("-a b;'c'", "a-b-c"),
        ("模型", "model"),
        ("x" * 200, "x" * 64),
    ],
)
def test_a_result_is_named_after_its_folder_in_the_job_the_list_and_the_download(
    server, path, name
):
    job = ok(send(server, under(path), None, format="gguf")).json()
    assert job["name"] == f"{name}-Q4_K_M" and job["result"]["filename"] == f"{name}-Q4_K_M.gguf"
    assert job["name"] in [each.get("name") for each in server.get("/jobs").json()["jobs"]]
    disposition = server.get(job["result"]["url"]).headers["Content-Disposition"]
    assert f'filename="{name}-Q4_K_M.gguf"' in disposition


@pytest.mark.parametrize(
    "file, name",
    [("w.npy", "w-int8"), ("Tiny-1B.F16.bin", "Tiny-1B-int8"), ("Tiny/model.npy", "Tiny-int8")],
)
def test_a_file_gives_its_name_without_its_ending_and_type(server, file, name):
    assert ok(send(server, {file: npy(weights(2, 8))}, None)).json()["name"] == name


def test_a_body_has_no_name_and_so_its_result_goes_by_the_job(server):
    job = server.job(weights(2, 8))
    assert "name" not in job and job["result"]["filename"] == f"{job['id']}.safetensors"


def test_a_reference_names_an_async_job_from_the_start(start, tmp_path):
    (tmp_path / "Tiny 1B.tar").write_bytes(tar(FOLDER))
    server = start("--file-root", tmp_path)
    options = {"source": f"file://{tmp_path}/Tiny%201B.tar", "format": "gguf", "async": True}
    job = ok(server.post("/quantize", params=options)).json()
    assert job["name"] == "Tiny-1B-Q4_K_M"
    result = server.result(server.finished(job))
    assert pairs_of(tmp_path, result, "general.")["name"] == "Tiny 1B"


def test_a_gguf_keeps_a_name_of_its_own_unless_it_is_given_another(server, tmp_path):
    def name_in(files, **options):
        return pairs_of(tmp_path, gguf_of(server, files, **options), "general.")["name"]

    named = {"other.gguf": gguf_of(server, under("Tiny"), scheme="f16")}
    assert name_in(named) == "Tiny" and name_in(named, name="Größer") == "Größer"
    assert server.job(named["other.gguf"])["name"] == "Tiny-Q4_K_M"


def test_a_gguf_records_its_latest_calibration(server, tmp_path):
    def record(blob):
        return pairs_of(tmp_path, blob, "quantd.calibration.")

    first = gguf_of(server, FOLDER, IDS, scheme="q8_0", tokens=256, context=64)
    found, other = record(first), gguf_of(server, FOLDER, IDS[1:], tokens=256, context=64)
    assert found.pop("digest") != record(other)["digest"]
    assert found == {"source": "text", "rounding": "corrected", "tokens": 256, "context": 64}
    for copying in "keep", "q8_0":
        assert record(gguf_of(server, {"m.gguf": first}, scheme=copying)) == record(first)
    assert record(gguf_of(server, {"m.gguf": first}, scheme="q4_0")) == {}
    matrix = ok(send(server, FOLDER, IDS, "/importance", response="blob", tokens=64)).content
    form = [*(("file", each) for each in FOLDER.items()), ("importance", ("i", matrix))]
    reply = server.post("/quantize?format=gguf&response=blob", files=form)
    assert record(ok(reply).content) == {"source": "importance"}


@pytest.mark.parametrize("waits", [True, False])
def test_a_model_to_gguf_is_q4_k_m_from_a_folder_or_a_gguf(server, waits):
    wanted, f32 = (gguf_of(server, FOLDER, scheme=scheme) for scheme in ("q4_k_m", "f32"))
    for files, options in (
        (FOLDER, {"format": "gguf"}),
        (FOLDER, {"scheme": "q4_k_m"}),
        ({"model.gguf": f32}, {}),
    ):
        job = server.finished(ok(send(server, files, None, async_=not waits, **options)).json())
        assert server.result(job) == wanted and job["options"]["scheme"] == "q4_k_m"


@pytest.mark.parametrize("size", ["600k", "0.6M", "0.6 m", "0.0006G"])
def test_a_target_implies_auto_and_a_bare_prefix_is_decimal(server, size):
    job = ok(send(server, FOLDER, None, format="gguf", target_size=size)).json()
    assert (job["options"]["scheme"], job["options"]["target_size"]) == ("auto", 600_000)
    assert 570_000 < job["result"]["bytes"] <= 600_000


@pytest.mark.parametrize(
    "path, name",
    [
        ("/home/login/model", None),
        ("C:\\Users\\login\\final", "final-Q4_K_M"),
        ("/home/login/sft/model", "sft-Q4_K_M"),
    ],
)
def test_no_result_is_named_after_a_home_folder(server, path, name):
    assert ok(send(server, under(path), None, format="gguf")).json().get("name") == name


@pytest.mark.parametrize(
    "options, hint",
    [
        ({"source": "owner/name"}, "hf://owner/name"),
        ({"source": "hf://a/b", "text": "owner/name"}, "hf://datasets/owner/name"),
    ],
)
def test_a_bare_repository_gets_a_hint(server, options, hint):
    refused(server.post("/quantize", json=options), 400, "invalid_option", hint)


@pytest.mark.parametrize("start", ["m-", "m-q4_", "checkpoint-"])
def test_a_very_long_name_is_refused_like_any_other(server, start):
    reply = server.post("/quantize", json={"source": f"http://127.0.0.1:1/{start}{'1' * 8000}"})
    refused(reply, 403, "forbidden_source")
