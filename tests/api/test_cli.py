"""The commands give what the server gives, and say it readably."""

import json
import os
import re
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
import yaml

from harness.files import npy, pack, untar, weights
from harness.server import BINARY, as_query, ok
from support.cli import CHECKOUT, blocks, contents, quantd, shell, write_folder
from support.models import FOLDER, INDEX, SHARDED, WHOLE
from support.remote import redirect, status

MODEL = {
    "embed.weight": weights(512, 256),
    "mlp.up.weight": weights(768, 256, seed=1),
    "norm.weight": weights(256),
}
LAYERS = {"token_embd.weight": weights(64, 256), "blk.0.attn_v.weight": weights(8, 256, seed=1)}


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.safetensors").write_bytes(pack(MODEL))
    Path("w.npy").write_bytes(npy(weights(8, 256)))
    Path("samples.npy").write_bytes(npy(3 * weights(8, 256, seed=2)))
    write_folder(Path("my-model"), FOLDER)
    writer = gguf.GGUFWriter("model.gguf", "llama")
    entries = [struct.pack("<i", len(LAYERS))]
    for name, x in LAYERS.items():
        writer.add_tensor(name, x)
        entries += [struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 1, 256)]
        entries += [np.exp(100 * weights(256)).tobytes()]
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    Path("imatrix.dat").write_bytes(b"".join(entries))


def read(name):
    return Path(name).read_bytes()


def flags(options):
    return [word for name, value in as_query(options).items() for word in (f"--{name}", value)]


@pytest.mark.parametrize(
    "source, options",
    [
        ("model.safetensors", {}),
        ("model.safetensors", {"scheme": "uint4", "group_size": 64, "exclude": "embed.*"}),
        ("model.safetensors", {"rules": [{"match": "mlp.*", "scheme": "nf4"}], "axis": -1}),
        ("model.safetensors", {"scheme": "auto", "target_bpw": 5}),
        ("model.gguf", {"scheme": "q4_k_m"}),
        ("w.npy", {"scheme": "int4", "format": "raw"}),
    ],
)
def test_the_bytes_and_the_figures_are_the_servers(server, source, options):
    options = options | {"name": "mine"}
    done = quantd("quantize", source, "-o", "out", "--json", "--threads", "3", *flags(options))
    job, report = server.job(read(source), **options), json.loads(done.stdout)
    assert read("out") == server.result(job)
    assert report.pop("result") == {"path": "out"} | {
        name: job["result"][name] for name in ("format", "bytes", "filename")
    }
    for tensor in job["tensors"]:
        del tensor["url"]
    assert report.items() <= job.items() and {"tensors", "warnings", "options"} <= report.keys()


@pytest.mark.parametrize(
    "source, scheme, role, guide",
    [
        ("model.gguf", "q3_k_m", "importance", "imatrix.dat"),
        ("w.npy", "int8", "calibration", "samples.npy"),
    ],
)
def test_a_guide_is_a_file(server, source, scheme, role, guide):
    quantd("quantize", source, "-o", "out", "--scheme", scheme, "--name=m", f"--{role}", guide)
    form = {"file": read(source), role: (guide, read(guide))}
    reply = server.post(
        "/quantize", files=form, data={"scheme": scheme, "name": "m", "response": "blob"}
    )
    assert server.blob(read(source), scheme=scheme, name="m") != read("out") == ok(reply).content


def test_compressed_tensors_is_a_folder_or_a_tar(server):
    options = {"format": "compressed-tensors", "scheme": "int4"}
    named = {name: FOLDER[name] for name in sorted(FOLDER) if name != "logo.png"}
    expected = ok(server.send_files(named, response="blob", **options)).content
    Path("empty").mkdir()
    for out in "new/", "empty", "out.tar":
        quantd("quantize", "my-model", "-o", out, *flags(options))
    assert contents(Path("new")) == contents(Path("empty")) == untar(expected)
    assert read("out.tar") == expected
    quantd("dequantize", "new", "-o", "back")
    assert read("back") == server.blob(expected, "/dequantize")


def test_the_ending_of_out_chooses_the_format_unless_one_is_given(server):
    quantd("quantize", "w.npy", "-o", "a.GGUF", "--scheme", "q8_0")
    assert read("a.GGUF") == server.blob(read("w.npy"), scheme="q8_0", format="gguf")
    quantd("quantize", "w.npy", "-o", "b.gguf", "--format", "safetensors")
    assert read("b.gguf") == server.blob(read("w.npy"))
    quantd("dequantize", "a.GGUF", "-o", "back.npy", "--to", "f16")
    assert read("back.npy") == server.blob(read("a.GGUF"), "/dequantize", format="npy", to="f16")


@pytest.mark.parametrize(
    "words",
    [
        [f"my-model/{INDEX}"],
        [f"my-model/../my-model/{name}" for name in sorted(SHARDED)],
        [f"my-model/{name}" for name in SHARDED if name != INDEX],
    ],
)
def test_shards_come_by_their_index_or_by_name_or_both(server, words):
    quantd("quantize", *words, "-o", "out")
    assert read("out") == server.blob(WHOLE)


def test_inline_json_brings_its_options_but_may_name_no_other_file(server):
    Path("a.json").write_text(json.dumps({"scheme": "uint8", "data": [[0, 1], [2, 3]]}))
    quantd("quantize", "a.json", "-o", "out")
    assert read("out") == server.blob(read("a.json"))
    Path("a.json").write_text(json.dumps({"calibration": "0" * 32, "data": [[0, 1]]}))
    assert "command line" in quantd("quantize", "a.json", "-o", "out", status=2).stderr


def test_a_url_that_is_named_is_allowed_and_a_redirect_needs_a_flag(server, remote, elsewhere):
    big = npy(weights(1200, 256))  # too large to stay in memory
    url = remote.add("/w.npy", redirect(elsewhere.add("/w.npy", big)))
    assert "--allow-host" in quantd("quantize", url, "-o", "out", status=3).stderr
    quantd("quantize", url, "-o", "out", "--allow-host", elsewhere.host)
    assert read("out") == server.blob(big)
    assert not list(Path().glob(".*"))


def test_a_bucket_that_is_named_gets_the_users_credentials(remote):
    remote.add("/models/w.npy", read("w.npy"))
    keys = {"AWS_ACCESS_KEY_ID": "me", "AWS_SECRET_ACCESS_KEY": "secret"}
    done = quantd("inspect", "s3://models/w.npy", env=keys | {"AWS_ENDPOINT_URL": remote.url})
    assert "8x256" in done.stdout
    assert "Credential=me/" in remote.seen[0].headers["Authorization"]


@pytest.mark.parametrize(
    "line",
    [
        "w.npy -o out --group-size 64 --symmetric=false --strict",
        "--strict --group_size=64 --symmetric false --output=out w.npy",
        "--group_size 64 --strict=true --symmetric 0 -o out -- -w",
    ],
)
def test_every_spelling_means_the_same(server, line):
    os.link("w.npy", "-w")
    quantd("quantize", *line.split())
    assert read("out") == server.blob(read("w.npy"), group_size=64, symmetric=False)


@pytest.mark.parametrize(
    "line, code, words",
    [
        ("quantise w.npy", 2, "no command 'quantise'"),
        ("quantize w.npy -o out --grup-size 64", 2, "nearest is `group_size`"),
        ("quantize w.npy -o out --dryrun", 2, "nearest is `dry_run`"),
        ("quantize w.npy -o out --thread=2", 2, "nearest is `threads`"),
        ("inspect w.npy --jsno", 2, "nearest is `json`"),
        ("inspect w.npy -o out", 2, "no option `output`"),
        ("dequantize w.npy -o out --scheme int4", 2, "no option `scheme`"),
        ("quantize w.npy -o out --scheme itn4", 2, "nearest is int4"),
        ("quantize w.npy --scheme -o out", 2, "--scheme needs a value"),
        ("quantize w.npy -o out --threads 0", 2, "--threads must be"),
        ("quantize w.npy -o out --json=maybe", 2, "true or false"),
        ("quantize w.npy -o out -o other", 2, "one -o"),
        ("quantize w.npy -o out.npy", 2, "ends in .npy"),
        ("quantize w.npy -o m.onnx", 3, "format=onnx needs an .onnx file"),
        ("quantize w.npy -o m.onnx --format gguf", 2, "ends in .onnx, but the format is gguf"),
        ("quantize w.npy -o m.PT --format safetensors", 2, "ends in .pt"),
        ("quantize w.npy -o m.tar", 2, "--format compressed-tensors"),
        ("quantize my-model -o m.tar.gz --format compressed-tensors", 2, "ends in .gz"),
        ("dequantize model.gguf -o back.npz", 2, "end it in .safetensors or .npy"),
        ("quantize w.npy", 2, "no output"),
        ("quantize -o out", 2, "no input"),
        ("quantize - -o out", 2, "path or a URL"),
        ("quantize job://1 -o out", 2, "needs a server"),
        ("quantize model.gguf -o out --scheme q4_k --importance my-model", 2, "one file"),
        ("quantize missing -o out", 1, "No such file"),
        ("quantize w.npy -o missing/out", 1, "'missing'"),
        ("quantize my-model/logo.png -o out", 3, "unknown_format"),
        ("quantize w.npy -o out --exclude nothing --strict", 3, "unmatched_pattern"),
    ],
)
def test_a_mistake_is_named_and_has_its_exit_status(line, code, words):
    before = contents()
    done = quantd(*line.split(), status=code)
    assert words in done.stderr and done.stdout == ""
    assert contents() == before


@pytest.mark.parametrize("name", ["w.bin", "w.int8", "w-1.5b", "w.onnx.safetensors"])
def test_an_ending_that_names_no_other_format_is_taken(server, name):
    quantd("quantize", "w.npy", "-o", name)
    assert read(name) == server.blob(read("w.npy"))


def test_a_dry_run_gives_the_sizes_and_writes_nothing(server):
    before = contents()
    done = quantd("quantize", "model.safetensors", "-o", "out", "--dry-run", "--json")
    assert json.loads(done.stdout)["size_bytes"] == server.job(MODEL)["size_bytes"]
    assert contents() == before


def test_warnings_go_to_stderr_even_when_quiet():
    done = quantd("quantize", "model.safetensors", "-o", "out", "--exclude", "x", "--quiet")
    assert done.stdout == ""
    assert re.fullmatch(r"quantd: warning: 'x' .* \[unmatched_pattern\]\n", done.stderr)


def test_inspect_finds_in_a_result_what_the_job_said_of_it(server):
    job = server.job(MODEL | {"none": weights(0), "one": weights()}, scheme="uint4", group_size=32)
    Path("result").write_bytes(server.result(job))
    report = json.loads(quantd("inspect", "result", "--json").stdout)
    said = {tensor["name"]: tensor for tensor in job["tensors"]}
    found = {tensor["name"]: tensor for tensor in report.pop("tensors")}
    assert found.keys() == said.keys() and found["embed.weight"]["group_size"] == 32
    assert all(found[name].items() <= said[name].items() for name in said)
    assert report.items() <= job.items()
    assert re.search(r"\none +scalar +f32 +keep", quantd("inspect", "result").stdout)


def test_names_cannot_drive_the_terminal():
    evil = "é\x1b[2J\r\n\x9b\u202e"
    shown = r"é\x1b[2J\x0d\x0a\xc2\x9b\xe2\x80\xae"
    Path(evil).write_bytes(pack({evil: weights(4, 100)}))
    done = quantd(
        "quantize", evil, "-o", os.fsencode(evil) + b"\xff", "--group-size=64", "--tensors"
    )
    missing = quantd("inspect", evil + "?", status=1)
    as_json = quantd("inspect", evil, "--json").stdout
    assert all(shown in text for text in (done.stdout, done.stderr, missing.stderr))
    assert (done.stdout + done.stderr + missing.stderr + as_json).replace("\n", "").isprintable()
    assert json.loads(as_json)["tensors"][0]["name"] == evil


def test_it_needs_no_home_and_leaves_a_servers_folder_alone(start):
    running = start()
    quantd("quantize", "w.npy", "-o", "a", env={"QUANTD_DATA_DIR": str(running.data)})
    shell(f"env -u HOME -u XDG_STATE_HOME {BINARY} quantize w.npy -o b")
    assert read("a") == read("b") and running.stored_files() == []


@pytest.mark.parametrize("command", ["quantize", "dequantize"])
def test_the_help_has_every_option_of_the_api(server, command):
    api = yaml.safe_load((CHECKOUT / "openapi.yaml").read_text())["paths"][f"/{command}"]["post"]
    options = {each["name"] for each in api["parameters"] if each.get("in") == "query"}
    options -= {"source", "destination", "destination_token", "webhook", "response", "async"}
    usage = quantd(command, "--help").stdout
    listed = {name.replace("-", "_") for name in re.findall(r"^  --(\S+)", usage, re.MULTILINE)}
    own = {"output", "json", "quiet", "tensors", "threads", "isa", "allow_host", "network_timeout"}
    own |= {"max_memory", "max_cache"}
    assert listed - own == options
    assert ("q4_k_m" in usage and "nf4" in usage) == (command == "quantize")
    assert f"quantd {command} IN" in quantd("--help").stdout
    version = server.get("/healthz").json()["version"]
    assert quantd(command, "--version").stdout == f"quantd {version}\n"


def test_the_manuals_commands_run_and_print_what_it_shows(remote):
    """The hub is a mock, and its model a small one."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    remote.add(f"/api/models/{name}/tree/main", status(200, [{"type": "file", "path": "m.gguf"}]))
    remote.add(f"/{name}/resolve/main/m.gguf", read("model.gguf"))
    path = f"{Path(BINARY).parent}:{os.environ['PATH']}"
    printed = shell("".join(blocks("docs/cli.md", "sh")), PATH=path, HF_ENDPOINT=remote.url)
    assert printed.startswith(*blocks("docs/cli.md", "text"))
    assert read("smol.gguf")[:4] == b"GGUF" and Path("my-model-int4/config.json").exists()
