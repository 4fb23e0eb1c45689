"""Weights that are named beside their config mean the folder's model, where a job needs one."""

import json
from pathlib import Path

import pytest

from harness.files import npy, pack, tar, unpack, weights
from harness.server import refused
from support import seeded
from support.cli import contents, quantd, write_folder
from support.client import connect
from support.forward import ids_for
from support.remote import put_on_hub, status

NAME, INDEX = "model.safetensors", "model.safetensors.index.json"
FOLDER = seeded.folder("Llama", width=64, dtype="f32")
TENSORS = unpack(FOLDER[NAME])
SETTINGS = {name: data for name, data in FOLDER.items() if name != NAME}
PLACES = {name: f"model-0000{1 + i % 2}-of-00002.safetensors" for i, name in enumerate(TENSORS)}
SHARDS = {s: pack({t: TENSORS[t] for t in PLACES if PLACES[t] == s}) for s in PLACES.values()}
SHARDED = SETTINGS | SHARDS | {INDEX: json.dumps({"weight_map": PLACES}).encode()}
OTHER = pack({name: 2 * x for name, x in TENSORS.items()})
GGUF = {"format": "gguf", "scheme": "q8_0", "name": "m"}
CASES = [
    (FOLDER, NAME),
    (SHARDED, INDEX),
    (SHARDED, "model-00002-of-00002.safetensors"),
    (SHARDED | {NAME: OTHER}, INDEX),
    (FOLDER | {NAME: OTHER, "model.fp16.safetensors": FOLDER[NAME]}, "model.fp16.safetensors"),
]


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def made(*words):
    quantd("quantize", *words, "-o", "out.gguf", "--scheme", "q8_0", "--name", "m")
    return Path("out.gguf").read_bytes()


@pytest.mark.parametrize("files, name", CASES)
def test_the_command_reads_the_named_weights_with_their_folder(files, name):
    Path("a").mkdir()
    write_folder(Path("a/m"), files)
    write_folder(Path("m"), SHARDED if INDEX in files else FOLDER)
    assert made(f"a/m/{name}") == made("m")


@pytest.mark.parametrize("more", [[], ["--text", "ids.npy", "--context", "32"]])
@pytest.mark.parametrize("scheme, out", [("w8a16", "out"), ("int8", "out.safetensors")])
def test_so_it_does_for_a_folder_as_the_result_and_with_text(scheme, out, more):
    write_folder(Path("m"), FOLDER)
    Path("ids.npy").write_bytes(npy(ids_for(200)))
    for source, place in ("m", Path("a")), (f"m/{NAME}", Path("b")):
        place.mkdir()
        quantd("quantize", source, "-o", place / out, "--scheme", scheme, *more)
    assert contents(Path("a")) == contents(Path("b"))


def test_an_adapters_weights_bring_their_config():
    up = "base_model.model.model.layers.1.mlp.up_proj"
    tensors = {f"{up}.lora_A.weight": weights(4, 64), f"{up}.lora_B.weight": weights(64, 4)}
    config = {"peft_type": "LORA", "r": 4, "base_model_name_or_path": str(Path("m").resolve())}
    write_folder(Path("m"), FOLDER)
    write_folder(Path("lora"), {"adapter_config.json": json.dumps(config).encode()})
    Path(named := "lora/adapter_model.safetensors").write_bytes(pack(tensors))
    assert made("m", "--adapter", named) == made(named) == made("lora") != (base := made("m"))
    write_folder(Path("m"), contents(Path("lora")))  # naming its weights chooses the model alone
    assert made(f"m/{NAME}") == base
    assert made(f"m/{NAME}", "--adapter", "m/adapter_model.safetensors") != base


def test_other_formats_and_other_files_are_taken_alone(server, root):
    lone = pack({"w": weights(4, 32)})
    write_folder(root / "named-alone", {"config.json": b"?", NAME: lone, "head.safetensors": lone})
    write_folder(root / "no-config", {NAME: lone, "model.fp16.safetensors": OTHER})
    assert server.blob(b"", source=f"file://{root}/named-alone/{NAME}") == server.blob(lone)
    for path in "named-alone/head.safetensors", f"no-config/{NAME}":
        assert server.blob(b"", source=f"file://{root}/{path}", **GGUF) == server.blob(lone, **GGUF)


def test_a_shard_of_another_model_than_the_folders_is_refused(server, root):
    write_folder(root / "two-saves", FOLDER | SHARDS)
    reply = server.send(b"", source=f"file://{root}/two-saves/{min(SHARDS)}", **GGUF)
    refused(reply, 422, "unsupported_model", min(SHARDS), "index")


def put_in_bucket(remote, files):
    listed = "".join(
        f"<Contents><Key>m/{name}</Key><Size>{len(data)}</Size></Contents>"
        for name, data in files.items()
    )
    remote.add("/b", f"<ListBucketResult>{listed}</ListBucketResult>".encode())
    remote.add_folder("/b/m", files)


@pytest.mark.not_on("s3", "cluster", reason="the mock takes the one S3 endpoint")
@pytest.mark.parametrize("files, name", CASES)
def test_references_and_the_client_do_the_same(start, remote, tmp_path, files, name):
    env = {"HF_ENDPOINT": remote.url, "AWS_ENDPOINT_URL": remote.url}
    server = start("--file-root", tmp_path, env=env)
    write_folder(Path("m"), files)
    put_on_hub(remote, "o/m", files)
    put_in_bucket(remote, files)
    whole = server.blob(tar(SHARDED if INDEX in files else FOLDER), **GGUF)
    for folder in f"file://{tmp_path}/m", "hf://o/m", "s3://b/m":
        assert server.blob(b"", source=f"{folder}/{name}", **GGUF) == whole
    with connect(server.url) as client:
        assert client.quantize(f"m/{name}", **GGUF).read() == whole


@pytest.mark.not_on("s3", "cluster", reason="the mock takes the one S3 endpoint")
def test_a_bucket_that_may_not_be_listed_still_gives_the_file(start, remote):
    server, lone = start(env={"AWS_ENDPOINT_URL": remote.url}), pack({"w": weights(4, 32)})
    remote.add("/b", status(403))
    remote.add(f"/b/{NAME}", lone)
    assert server.blob(b"", source=f"s3://b/{NAME}", **GGUF) == server.blob(lone, **GGUF)
