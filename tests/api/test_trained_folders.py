"""Folders as training leaves them, on every way in. Each means what transformers loads from it."""

import json
import math
import os
import re
import subprocess
import warnings
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from harness.files import npy, pack, tar, unpack, untar, weights
from harness.server import BINARY, Server, ok, refused
from quantd import QuantdError
from support.archives import checkpoint, tensor
from support.cli import contents, quantd, write_folder
from support.client import connect
from support.remote import Remote, status

COMPRESSED = "compressed-tensors"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
RIGHT, WRONG = (
    {"norm.weight": weights(64, seed=seed), "up_proj.weight": weights(8, 64, seed=seed)}
    for seed in (0, 1)
)
CONFIG = {"config.json": b"{}"}
MODEL = CONFIG | {"model.safetensors": pack(RIGHT)}
ADAPTER = {
    "adapter_config.json": b'{"peft_type": "LORA"}',
    "adapter_model.safetensors": pack({"q.lora_A.weight": weights(8, 64)}),
}


def pickled(tensors, **beside):
    """What torch.save writes. With other entries beside them, the tensors are the state_dict."""
    state = {
        name: tensor(x.shape, (64, 1)[-x.ndim :], key=str(key))
        for key, (name, x) in enumerate(tensors.items())
    }
    return checkpoint({"state_dict": state} | beside if beside else state, *tensors.values())


def shards(tensors, pattern="model-{:05}-of-00002.safetensors", index=None, save=pack, first=1):
    places = {name: pattern.format(number) for number, name in enumerate(tensors, first)}
    files = {place: save({name: tensors[name]}) for name, place in places.items()}
    return files | ({index: json.dumps({"weight_map": places}).encode()} if index else {})


def under(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


def without(files, part):
    return {name: data for name, data in files.items() if part not in name}


INDEXED = CONFIG | shards(RIGHT, index="model.safetensors.index.json")
STATE = {
    "optimizer.pt": pickled(WRONG),
    "rng_state.pth": pickled(WRONG),
    "scheduler.pt": checkpoint({"last_epoch": 3}),
    "training_args.bin": checkpoint({"seed": 1}),
    "trainer_state.json": b"{}",
}
CHECKPOINT = CONFIG | STATE | {"model.safetensors": pack(WRONG)}
ZERO = {
    "latest": b"global_step9",
    "zero_to_fp32.py": b"",
    "global_step9/zero_pp_rank_0_mp_rank_00_model_states.pt": pickled(WRONG),
    "global_step9/bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt": pickled(WRONG),
}
STATES = "mp_rank_00_model_states.pt"


# ---- The ways in ----


class Outcome(NamedTuple):
    files: dict | None  # None if the folder was refused
    said: str


def outcome_of(server, reply):
    if reply.is_error:
        return Outcome(None, reply.json()["detail"])
    job = reply.json()
    files = {file["name"]: ok(server.get(file["url"])).content for file in job["result"]["files"]}
    assert files == untar(server.result(job))
    return Outcome(files, "\n".join(warning["detail"] for warning in job["warnings"]))


def files_in(folder):
    return {name: data for name, data in contents(folder).items() if data is not None}


def publish(hub, files):
    listings = defaultdict(dict)
    for name, data in files.items():
        for path in Path(name), *Path(name).parents[:-1]:
            kind = {"type": "file", "size": len(data)} if str(path) == name else {}
            listings[path.parent][path] = {"type": "directory", "path": str(path)} | kind
    hub.paths.clear()
    hub.seen.clear()
    hub.add_folder("/o/m/resolve/main", files)
    for folder, entries in listings.items():
        hub.add(str("/api/models/o/m/tree/main" / folder), status(200, list(entries.values())))


@pytest.fixture(scope="module")
def hub():
    with Remote() as made:
        yield made


@pytest.fixture(scope="module")
def server(tmp_path_factory, hub):
    flags = "--file-root", tmp_path_factory.getbasetemp()
    own = Server(tmp_path_factory.mktemp("server"), *flags, env={"HF_ENDPOINT": hub.url})
    yield own
    own.stop()


@pytest.fixture(params=["upload", "tar", "file", "hub", "cli", "python"])
def send(request, server, hub, tmp_path):
    """Quantizes a folder to compressed-tensors."""
    folder, out = tmp_path / "in", tmp_path / "out"

    def by_cli():
        words = BINARY, "quantize", folder, "-o", out, "--format", COMPRESSED, "--quiet"
        done = subprocess.run(words, capture_output=True, text=True)
        assert done.returncode == 0 or (done.returncode > 0 and not out.exists())
        return Outcome(None if done.returncode else files_in(out), done.stderr)

    def by_python():
        with connect(server.url) as client, warnings.catch_warnings(action="ignore"):
            try:
                result = client.quantize(folder, format=COMPRESSED)
            except (QuantdError, FileNotFoundError, ValueError) as error:
                return Outcome(None, str(error))
            said = "\n".join(warning["detail"] for warning in result.warnings)
            return Outcome(files_in(result.save(out)), said)

    def send_folder(files):
        write_folder(folder, files)
        publish(hub, files)
        if request.param in ("cli", "python"):
            return by_cli() if request.param == "cli" else by_python()
        if request.param == "upload":
            return outcome_of(server, server.send_files(under("run", files), format=COMPRESSED))
        source = {"file": f"file://{folder}", "hub": "hf://o/m"}.get(request.param)
        given = {"source": source} if source else {}
        body = b"" if source else tar(under("./run", files))
        return outcome_of(server, server.send(body, format=COMPRESSED, **given))

    return send_folder


def assert_right_model(outcome):
    assert outcome.files, outcome.said
    tensors = unpack(outcome.files["model.safetensors"])
    assert {name.split(".")[0] for name in tensors} == {"norm", "up_proj"}
    np.testing.assert_equal(tensors["norm.weight"], RIGHT["norm.weight"])
    largest = abs(RIGHT["up_proj.weight"]).max(1, keepdims=True)
    np.testing.assert_allclose(tensors["up_proj.weight_scale"], largest / 127, rtol=0.01)


# ---- Which weights ----

FOUND = {
    "a clean folder": (MODEL | {"README.md": b"#", ".gitattributes": b"", "a/logo.png": b""}, []),
    "a checkpoint of Trainer": (MODEL | STATE, list(STATE)),
    "Trainer's output": (
        MODEL | under("checkpoint-5", CHECKPOINT) | {"runs/x/events.out.tfevents.1": b"?"},
        ["checkpoint-5/", "runs/"],
    ),
    "another model below": (MODEL | under("best", CHECKPOINT | {"vocab.txt": b""}), ["best/"]),
    "DeepSpeed's state beside the model": (MODEL | ZERO, ["global_step9/"]),
    "FSDP's copy beside the model": (
        MODEL | {"pytorch_model_fsdp.bin": pickled(WRONG), "optimizer.bin": pickled(WRONG)},
        ["pytorch_model_fsdp.bin", "optimizer.bin"],
    ),
    "FSDP's copy alone": (
        CONFIG | {"pytorch_model_fsdp.bin": pickled(RIGHT), "optimizer.bin": pickled(WRONG)},
        ["optimizer.bin"],
    ),
    "Lightning": (CONFIG | {"last.ckpt": pickled(RIGHT, epoch=3)}, ["epoch"]),
    "one file beside shards": (
        MODEL | shards(WRONG, index="model.safetensors.index.json"),
        ["model.safetensors.index.json", "model-00002-of-00002.safetensors"],
    ),
    "a stale index": (
        MODEL | without(INDEXED, "-of-"),
        ["model.safetensors.index.json"],
    ),
    "shards of an earlier save": (
        INDEXED
        | shards(WRONG, "model-{:05}-of-00003.safetensors")
        | {"consolidated.safetensors": pack(WRONG)},
        ["model-00001-of-00003.safetensors", "consolidated.safetensors"],
    ),
    "shards without an index": (
        CONFIG | shards(RIGHT) | {"value_head.safetensors": pack({"v": weights(8)})},
        ["value_head.safetensors"],
    ),
    "shards that count from zero": (CONFIG | shards(RIGHT, first=0), []),
    "shards in a subfolder": (
        CONFIG | shards(RIGHT, "parts/{}.safetensors", "model.safetensors.index.json"),
        [],
    ),
    "safetensors beside a pickle": (
        MODEL | {"pytorch_model.bin": pickled(WRONG)},
        ["pytorch_model.bin"],
    ),
    "a pickle beside a variant": (
        CONFIG | {"pytorch_model.bin": pickled(RIGHT), "model.fp16.safetensors": pack(WRONG)},
        ["model.fp16.safetensors"],
    ),
    "a pickle beside its shards": (
        CONFIG
        | {"pytorch_model.bin": pickled(RIGHT)}
        | shards(WRONG, "pytorch_model-{}-of-2.bin", "pytorch_model.bin.index.json", pickled),
        ["pytorch_model.bin.index.json"],
    ),
    "a sharded variant alone": (
        CONFIG
        | shards(RIGHT, "model.fp16-{}-of-2.safetensors", "model.safetensors.index.fp16.json"),
        [],
    ),
    "a second download": (
        MODEL | {"model (1).safetensors": pack(WRONG)},
        ["model (1).safetensors"],
    ),
    "weights that the config names": (
        {
            "config.json": b'{"transformers_weights": "tuned.safetensors"}',
            "tuned.safetensors": pack(RIGHT),
            "model.safetensors": pack(WRONG),
        },
        ["model.safetensors"],
    ),
    "a config that names absent weights": (
        MODEL | {"config.json": b'{"transformers_weights": "../m.safetensors"}'},
        ["../m.safetensors"],
    ),
    "DeepSpeed without ZeRO": (
        CONFIG
        | {f"global_step9/{STATES}": pickled(WRONG), f"global_step10/{STATES}": pickled(RIGHT)},
        ["global_step9/"],
    ),
    "DeepSpeed's stage 2, at the step that it names": (
        CONFIG
        | {f"global_step9/{STATES}": pickled(RIGHT), f"global_step10/{STATES}": pickled(WRONG)}
        | without(ZERO, "model_states"),
        ["global_step10/"],
    ),
    "a config from Windows": (MODEL | {"config.json": b'\xef\xbb\xbf{\r\n"a": 1\r\n}\r\n'}, []),
    "a pointer for a minor file": (MODEL | {"merges.txt": POINTER}, ["merges.txt"]),
}


@pytest.mark.parametrize("case", FOUND)
def test_the_model_is_that_of_transformers_and_the_rest_is_named(send, case):
    files, named = FOUND[case]
    outcome = send(files)
    assert_right_model(outcome)
    assert outcome.files.keys() == {"config.json", "model.safetensors"}
    assert b"transformers_weights" not in outcome.files["config.json"]
    assert all(f"'{name}'" in outcome.said for name in named), outcome.said
    assert named or not outcome.said


REFUSED = {
    "an adapter": (ADAPTER | without(STATE, "optimizer"), "LoRA adapter.*merge_and_unload"),
    "an adapter with its base's config": (ADAPTER | CONFIG, "LoRA adapter.*merge_and_unload"),
    "a model and an adapter": (MODEL | ADAPTER, "both a model and a LoRA.*'model.safetensors'"),
    "DeepSpeed's tensor parallelism": (
        CONFIG | {f"global_step9/mp_rank_0{i}_model_states.pt": pickled(RIGHT) for i in (0, 1)},
        "several files.*mp_rank_01",
    ),
    "DeepSpeed's state alone": (CONFIG | ZERO | STATE, "DeepSpeed.*zero_to_fp32.py"),
    "FSDP's state alone": (
        CONFIG | {"pytorch_model_fsdp_0/__0_0.distcp": pickled(WRONG)},
        "FSDP.*merge-weights",
    ),
    "only checkpoints": (
        CONFIG | under("checkpoint-900", CHECKPOINT) | under("checkpoint-1000", CHECKPOINT),
        "subfolder.*'checkpoint-1000'",
    ),
    "the model one folder down": (CONFIG | under("final", MODEL), "subfolder.*'final'"),
    "weights of another framework": (CONFIG | {"tf_model.h5": b"?"}, "tf_model.h5"),
    "a shard missing from an index": (without(INDEXED, "00002-of"), "model-00002-of-00002"),
    "a shard missing, and no index": (
        CONFIG | without(shards(RIGHT), "00001-of"),
        "'model-00001-of-00002.safetensors' is missing",
    ),
    "two sets of shards, and no index": (
        CONFIG | shards(RIGHT) | shards(WRONG, "model-{:05}-of-00003.safetensors"),
        "several models",
    ),
    "two variants": (
        CONFIG | {f"model.{variant}.safetensors": pack(RIGHT) for variant in ("fp16", "bf16")},
        "several models.*bf16.*fp16",
    ),
    "a pointer for the weights": (CONFIG | {"model.safetensors": POINTER}, "git lfs pull"),
    "a pointer for the config": (MODEL | {"config.json": POINTER}, "config.json.*git lfs pull"),
    "a pointer for Mistral's tokenizer": (MODEL | {"tekken.json": POINTER}, "tekken.json.*lfs"),
    "a pointer for a module's weights": (
        MODEL | {"modules.json": b"[]", "2_Dense/model.safetensors": POINTER},
        "2_Dense/model.safetensors.*lfs",
    ),
    "a pointer for the tokenizer": (
        MODEL | {"tokenizer.json": POINTER},
        "tokenizer.json.*git lfs pull",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_folder_without_one_whole_model_is_refused_with_the_cause(send, case):
    files, cause = REFUSED[case]
    outcome = send(files)
    assert outcome.files is None and re.search(cause, outcome.said), outcome.said


def test_an_adapters_tensors_are_quantized_with_a_warning_but_make_no_gguf(server, tmp_path):
    write_folder(tmp_path, ADAPTER | STATE)
    job = server.job(b"", source=f"file://{tmp_path}")
    assert server.result(job) == server.blob(ADAPTER["adapter_model.safetensors"])
    assert "LoRA adapter" in str(job["warnings"])
    reply = server.send(b"", source=f"file://{tmp_path}", format="gguf", scheme="q8_0")
    refused(reply, 422, "unsupported_model", "LoRA adapter")


def test_a_tar_is_entered_down_to_its_one_model(server):
    job = server.job(tar({"notes.txt": b"", "README.md": b""} | under("out/final", MODEL)))
    assert server.result(job) == server.blob(RIGHT) and "'notes.txt'" in str(job["warnings"])
    two = under("checkpoint-900", MODEL) | under("checkpoint-1000", MODEL)
    refused(server.send(tar(two)), 422, "unsupported_model", "checkpoint-900", "checkpoint-1000")


def test_uploads_outside_a_models_folder_keep_only_their_base_names(server):
    job = ok(server.send_files({"../a/x.npy": npy(weights(8)), "b/y.npy": npy(weights(8))})).json()
    assert [each["name"] for each in job["tensors"]] == ["x", "y"]
    scattered = CONFIG | {"weights/model.safetensors": pack(RIGHT)}
    assert_right_model(outcome_of(server, server.send_files(scattered, format=COMPRESSED)))


def test_a_model_is_not_written_without_a_tokenizer_that_its_folder_has(server):
    files = MODEL | {".left_out.json": {"files": ["tokenizer.json"]}}
    refused(server.send_files(files, format=COMPRESSED), 400, "malformed_file", "tokenizer.json")


def test_a_bad_list_of_files_left_out_is_refused(server):
    name = ".left_out.json"
    refused(server.send_files(MODEL | {name: {"files": "a"}}), 400, "malformed_file", name)
    refused(server.send_files(MODEL | {name: {"files": ["a"] * 250_001}}), 413, "too_large", name)


# ---- The files beside them ----

SIDE_FILES = {
    "modules.json": b"[]",
    "sentence_bert_config.json": b"{}",
    "tekken.json": b"{}",
    "processor_config.json": b'{"auto_map": {"A": ["processing_mine.Mine", "o/r--train.Other"]}}',
    "processing_mine.py": b"import os\r\n  from .code.layers.rope import secrets\r\n",
    "LICENSE.txt": b"",
    "tokenizer.model.v3": b"\0\1",
    "1_Pooling/config.json": b'{"word_embedding_dimension": 8}',
    "2_Dense/config.json": b"{}",
    "2_Dense/model.safetensors": pack(WRONG),
    "3_Dense/pytorch_model.bin": pickled(WRONG),
    "additional_chat_templates/tool_use.jinja": b"{{ tools }}",
    "code/layers/rope.py": b"from . import (\n    turn,\n)",
    "code/layers/turn.py": b"",
    "qformer_tokenizer/vocab.txt": b"a",
    "code/__init__.py": b"",
}
PRIVATE = dict.fromkeys(["hf_token.txt", "id_rsa", "credentials.json", "notes for café.txt"], b"?")
PRIVATE |= dict.fromkeys(["train.py", "secrets.py", "wandb_config.json", "2_Dense/notes.txt"], b"?")


def test_every_side_file_is_carried_as_it_is(send):
    outcome = send(MODEL | SIDE_FILES)
    assert_right_model(outcome)
    assert {n: data for n, data in outcome.files.items() if n not in MODEL} == SIDE_FILES
    assert not outcome.said


def test_what_no_loader_reads_is_named_and_not_carried(send):
    outcome = send(MODEL | SIDE_FILES | PRIVATE | {"2024_run/config.json": b"?"})
    assert outcome.files.keys() == (MODEL | SIDE_FILES).keys()
    assert all(f"'{name}'" in outcome.said for name in [*PRIVATE, "2024_run/"]), outcome.said


def test_a_tokenizer_may_be_far_larger_than_gemmas(server):
    files = MODEL | {"tokenizer.json": b"{}" + b" " * (70 << 20)}
    assert untar(server.blob(tar(files), format=COMPRESSED)).keys() == files.keys()


def test_an_adapter_is_read_and_not_a_value_head_beside_it(server):
    job = server.job(tar(ADAPTER | {"value_head.safetensors": pack(WRONG)}))
    assert [each["name"] for each in job["tensors"]] == ["q.lora_A.weight"]


def test_what_cannot_be_carried_is_named(send):
    unfit = {"big.txt": b"", "n" * 100: b"", "a:b": b"", "a/b/c/d/e.txt": b""}
    others = {"onnx/config.json": b"", "2_Dense/pytorch_model.bin": pickled(WRONG)}
    outcome = send(MODEL | SIDE_FILES | unfit | others)
    assert outcome.files.keys() == (MODEL | SIDE_FILES).keys()
    for name in "big.txt", "n" * 100, "a:b", "a/", "onnx/", "2_Dense/pytorch_model.bin":
        assert f"'{name}'" in outcome.said


def test_a_crowd_of_small_files_does_not_push_out_those_that_loaders_read(send):
    outcome = send(MODEL | without(SIDE_FILES, "code/") | {f"0{i:03}.txt": b"" for i in range(210)})
    assert {"modules.json", "1_Pooling/config.json", "tekken.json"} < outcome.files.keys()
    assert "no loader reads" in outcome.said


def test_what_is_left_out_is_never_downloaded(server, hub):
    unused = STATE | ZERO | {"onnx/model.onnx": b"", "id_rsa": b"", "a.png": b""}
    publish(hub, MODEL | unused | under("best", CHECKPOINT))
    server.job(b"", source="hf://o/m")
    assert {Path(each.path).name for each in hub.seen} - {
        "main",
        "best",
        "global_step9",
        "latest",
    } == MODEL.keys()


def test_no_name_leads_out_of_a_result(server):
    strays = dict.fromkeys(["../up.txt", "a/../../up.txt", "a//b.txt", "/root.txt", "a\nb"], b"")
    for reply in (
        server.send(tar(MODEL | strays), format=COMPRESSED),
        server.send_files(MODEL | without(strays, "\n"), format=COMPRESSED),
    ):
        assert outcome_of(server, reply).files.keys() == MODEL.keys()


def test_a_side_file_that_may_not_be_read_is_left_out(start, tmp_path):
    folder = tmp_path / "root" / "model"
    folder.parent.mkdir()
    write_folder(folder, MODEL)
    write_folder(tmp_path / "private", {"secret.txt": b"secret"})
    links = {"file.txt": "private/secret.txt", "folder": "private", "dangling.txt": "gone"}
    for name, target in links.items():
        (folder / name).symlink_to(tmp_path / target)
    os.mkfifo(folder / "pipe")
    server = start("--file-root", folder.parent)
    outcome = outcome_of(server, server.send(b"", source=f"file://{folder}", format=COMPRESSED))
    assert outcome.files.keys() == MODEL.keys()
    assert all(f"'{name}'" in outcome.said for name in [*links, "pipe"])


def test_a_result_with_subfolders_can_be_read_again(server, tmp_path):
    write_folder(tmp_path / "in", MODEL | SIDE_FILES)
    quantd("quantize", tmp_path / "in", "-o", tmp_path / "out", "--format", COMPRESSED)
    quantd("dequantize", tmp_path / "out", "-o", tmp_path / "back", "--strict")
    assert unpack((tmp_path / "back").read_bytes()).keys() == RIGHT.keys()


def test_numbers_that_are_not_finite_come_back_as_python_wrote_them(server):
    config = {"limit": [0.0, math.inf, -math.inf], "nan": math.nan, "NaN": 'a "Infinity" text'}
    outcome = outcome_of(
        server, server.send_files(MODEL | {"config.json": config}, format=COMPRESSED)
    )
    written = json.loads(outcome.files["config.json"])
    np.testing.assert_equal({key: written[key] for key in config}, config)
