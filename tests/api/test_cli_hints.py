"""What a user of llama.cpp, llm-compressor or transformers would type gets a hint."""

import re
from pathlib import Path

import pytest

from harness.files import npy, weights
from harness.server import refused
from support import seeded
from support.cli import contents, quantd, write_folder


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("w.npy").write_bytes(npy(weights(8, 256)))
    write_folder(Path("model"), seeded.folder("Llama"))


@pytest.mark.parametrize(
    "line, words",
    [
        ("quantize --imatrix i.dat in.gguf out.gguf Q4_K_M", ["llama-quantize's", "`importance`"]),
        ("quantize --leave-output-tensor in.gguf", ["`exclude`"]),
        ("quantize model --outtype f16", ["convert_hf_to_gguf.py's", "`scheme`"]),
        ("quantize model --outfile=m.gguf", ["use -o"]),
        ("quantize --remote owner/name", ["as hf://owner/name"]),
        ("calibrate -m m.gguf -f t.txt", ["llama-imatrix's", "without a flag"]),
        ("calibrate m.gguf -f t.txt", ["`text`"]),
        ("calibrate m.gguf -ngl 99", ["leave it out"]),
        ("calibrate m.gguf --chunks 10", ["`tokens`"]),
        ("quantize model --num_calibration_samples 512", ["llm-compressor's", "`tokens`"]),
        ("quantize model --output-dir out", ["use -o"]),
        ("quantize model -o hf://me/m --private", ["leave it out", "`public`"]),
        ("quantize model --token hf_mine", ["HF_TOKEN", "hf auth login"]),
        ("dequantize w.npy --imatrix i.dat", ["the nearest is"]),
        ("quantize model -o f/ --scheme q8_0 q4_k_m", ["commas and no spaces"]),
        ("dequantize w.npy back.npy", ["write: quantd dequantize w.npy -o back.npy"]),
        ("imatrix -m m.gguf", ["quantd calibrate"]),
    ],
)
def test_another_tools_flag_gets_the_name_of_ours(line, words):
    before = contents()
    said = quantd(*line.split(), status=2).stderr
    assert all(each in said for each in words), said
    assert contents() == before


@pytest.mark.parametrize(
    "line, meant",
    [
        ("model out.gguf Q4_K_M", "model -o out.gguf --scheme Q4_K_M"),
        ("model out.gguf Q8_0 2", "model -o out.gguf --scheme Q8_0 --threads 2"),
        ("model q8_0", "model -o OUT.gguf --scheme q8_0"),
        ("model q8_0 -o m.gguf", "model -o m.gguf --scheme q8_0"),
    ],
)
def test_llama_quantizes_operands_get_a_command_that_works(line, meant):
    said = quantd("quantize", *line.split(), status=2).stderr
    assert f"write: quantd quantize {meant} [" in said
    quantd("quantize", *meant.split())
    assert Path(meant.split()[2]).read_bytes()[:4] == b"GGUF"


def test_a_file_with_a_schemes_name_is_an_input():
    Path("model/model.safetensors").rename("q8_0")
    assert (
        "token" in quantd("quantize", "model/config.json", "q8_0", "--dry-run", "--tensors").stdout
    )


@pytest.mark.parametrize(
    "flag", ["pure", "output-tensor-type", "token-embedding-type", "tensor-type"]
)
def test_the_rules_that_are_advised_match_tensors(flag):
    said = quantd("quantize", "model", f"--{flag}", status=2).stderr
    rules = re.search(r"such as (\[.*?\]) ", said)[1]
    done = quantd("quantize", "model", "-o", "m.gguf", "--scheme", "q4_0", "--rules", rules)
    assert "unmatched_pattern" not in done.stderr and rules.split('"')[-2] in done.stdout


@pytest.mark.parametrize(
    "name, words",
    [
        ("imatrix", "`importance`"),
        ("leave-output-tensor", "`exclude`"),
        ("max_seq_length", "`context`"),
        ("model", "`source`"),
        ("private", "unless you give `public`"),
        ("token", "`destination_token`"),
        ("output_dir", "`destination`"),
    ],
)
def test_a_request_gets_the_hint_in_its_own_terms(server, name, words):
    reply = server.post("/quantize", params={name: "1"}, content=Path("w.npy").read_bytes())
    refused(reply, 400, "invalid_option", words)


@pytest.mark.parametrize(
    "line, hint",
    [
        ("Qwen/Qwen2.5-0.5B", "hf://Qwen/Qwen2.5-0.5B"),
        ("hf.co/owner/name@v2", "hf://owner/name@v2"),
        ("model --adapter owner/lora", "hf://owner/lora"),
        ("model --text owner/chats", "hf://datasets/owner/chats"),
        ("model/mistyped", None),
        ("models/m.gguf", None),
        *((f"model --text data/train.{end}", None) for end in ("tsv", "md", "ndjson", "parquet")),
        ("./owner/name", None),
        ("a/b/c", None),
    ],
)
def test_a_bare_name_that_is_no_path_gets_a_hint(line, hint):
    said = quantd("quantize", *line.split(), "-o", "m.gguf", status=1).stderr
    assert "No such file" in said
    assert f"write {hint} [" in said if hint else "hf://" not in said
