"""Each family as it is published, and with a LoRA that PEFT trained: llama.cpp gives the token ids
and the predictions of transformers."""

import ast
import hashlib
import inspect
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

from bench import converter
from harness.server import warnings_of
from support import llama
from support.cli import quantd
from support.llama import tokens_of
from support.published_models import CHECKPOINTS, publish
from support.tiny_models import merged
from support.tokenizer_files import TEXT

OLLAMA = "build/ollama/bin/ollama"
CONTEXT = 64
AGREE = 0.03  # llama.cpp's GELU is in f16
# These need a BOS that transformers does not add. test_tekken.py holds one to mistral-common.
UNSAID_BOS = {"gemma4": [2], "tekken.json": [1]}
CHAT = [{"role": "user", "content": "The node?"}, {"role": "assistant", "content": "Is visited."}]


def to_gguf(folder, *flags):
    out = folder.with_suffix(".gguf")
    job = quantd("quantize", folder, "-o", out, "--scheme", "f32", "--json", *flags).stdout
    return out, set(warnings_of(json.loads(job)))


def train(model, targets, loss_of):
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=8, target_modules=targets))
    optimizer = torch.optim.AdamW([p for p in adapted.parameters() if p.requires_grad], lr=1e-2)
    for _ in range(4):
        loss_of(adapted).backward()
        optimizer.step()
        optimizer.zero_grad()
    return adapted.eval()


def gap(model, tokens, found):
    """The largest difference in a log-probability, but for the worst tenth of the positions: at a
    near tie, rounding may send a token to another expert."""
    with torch.no_grad():
        logits = model(input_ids=torch.tensor([tokens])).logits[0, CONTEXT // 2 : -1]
    wanted = logits.log_softmax(-1).numpy()
    gaps = np.abs(np.maximum(wanted, wanted.max(-1, keepdims=True) - 16) - found).max(-1)
    return np.quantile(gaps, 0.9)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_llama_cpp_agrees_with_transformers_with_and_without_a_lora(tmp_path, name):
    checkpoint, folder, text = CHECKPOINTS[name], tmp_path / "model", tmp_path / "text"
    tokenizer, model = publish(folder, checkpoint)
    gguf, warnings = to_gguf(folder)
    assert warnings == checkpoint.warnings

    text.write_text(TEXT)
    start = UNSAID_BOS.get(checkpoint.tokenizer, [])
    assert tokens_of(gguf, text) == start + tokenizer.encode(TEXT)
    if tokenizer.chat_template:
        text.write_text(chat := tokenizer.apply_chat_template(CHAT, tokenize=False))
        found = json.loads(
            converter.run("llama-tokenize", "-m", gguf, "--ids", "--no-bos", "-f", text)
        )
        agrees = found == tokenizer.encode(chat, add_special_tokens=False)
        assert agrees == (checkpoint.tokenizer not in ("mistral", "mixtral"))  # which are warned of

    text.write_text(inspect.getsource(ast)[:2000])
    tokens, plain = llama.predictions(gguf, text, CONTEXT)
    limit = 4 * AGREE if "gpt-oss" in name else AGREE  # it rounds the inputs of MXFP4 to 8 bits
    assert gap(model, tokens, plain) < limit

    ids = torch.tensor([tokens])
    adapted = train(model, checkpoint.targets, lambda m: m(input_ids=ids, labels=ids).loss)
    adapted.save_pretrained(tmp_path / "lora")
    found = llama.predictions(to_gguf(folder, "--adapter", tmp_path / "lora")[0], text, CONTEXT)[1]
    tuned = adapted.merge_and_unload()
    for parameter in tuned.parameters():
        parameter.data = parameter.data.to(checkpoint.dtype).float()
    assert gap(tuned, tokens, found) < min(limit, gap(tuned, tokens, plain) / 20)


ENCODERS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
)


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder_gives_transformers_vectors_with_and_without_a_lora(tmp_path, name):
    """With its own config.json, tokenizer and head."""
    files = ["config.json", "*token*.json", "vocab.*", "merges.txt", "sentencepiece*"]
    folder = Path(snapshot_download(name, allow_patterns=files, local_dir=tmp_path / "model"))
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_attention_heads": 2,
        "num_hidden_layers": 2,
    }
    settings = json.loads((folder / "config.json").read_text()) | sizes
    model_class = getattr(transformers, settings["architectures"][0])
    torch.manual_seed(0)
    whole = model_class(model_class.config_class(**settings | {"initializer_range": 0.2}))
    whole.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(settings))
    ids = transformers.AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt").input_ids

    def vector(model):
        return model(input_ids=ids).last_hidden_state.mean(1)

    def error(model, *flags):
        usual = (
            "--embd-output-format",
            "array",
            "--embd-normalize",
            -1,
            "--pooling",
            "mean",
            "-t",
            1,
        )
        said = converter.run(
            "llama-embedding",
            "-m",
            to_gguf(folder, *flags)[0],
            "-p",
            TEXT,
            "--embd-separator",
            "<|>",
            *usual,
        )
        return (torch.tensor(json.loads(said)) - vector(model)).abs().max().item()

    model = transformers.AutoModel.from_pretrained(folder, add_pooling_layer=False)
    assert error(model) < 1e-3
    adapted = train(model, ["query", "value"], lambda m: vector(m)[0, 0])
    adapted.save_pretrained(tmp_path / "lora")
    assert error(adapted, "--adapter", tmp_path / "lora") < 1e-3 < error(adapted) / 10


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    home = tmp_path_factory.mktemp("ollama")
    command = ["env", f"HOME={home}", f"OLLAMA_MODELS={home}", "OLLAMA_NO_CLOUD=1"]
    with llama.listening(
        lambda port: [*command, f"OLLAMA_HOST=127.0.0.1:{port}", OLLAMA, "serve"], "/"
    ) as client:
        yield client


def ask_ollama(ollama, gguf, prompt):
    data = gguf.read_bytes()
    digest = "sha256:" + hashlib.sha256(data).hexdigest()
    ollama.post(f"/api/blobs/{digest}", content=data).raise_for_status()
    ollama.post(
        "/api/create", json={"model": "m", "files": {"m.gguf": digest}, "stream": False}
    ).raise_for_status()
    options = {"num_predict": 2, "temperature": 0, "num_ctx": 256, "num_thread": 1}
    asked = {"model": "m", "prompt": prompt, "raw": True, "stream": False, "options": options}
    reply = ollama.post(
        "/api/generate", json=asked | {"logprobs": True, "top_logprobs": 5, "keep_alive": 0}
    )
    assert reply.is_success, reply.text
    return reply.json()


@pytest.mark.parametrize("name", ["gemma-4-E4B-it", "gemma-4-26B-A4B-it"])
def test_ollama_runs_gemma_4_as_transformers_does(ollama, tmp_path, name):
    """Within the sliding window, which Ollama's engine takes to be one token longer."""
    config = merged(CHECKPOINTS[name].config, {"text_config": {"sliding_window": 512}})
    tokenizer, model = publish(
        folder := tmp_path / "model", replace(CHECKPOINTS[name], config=config)
    )
    prompt = tokenizer.apply_chat_template(CHAT, tokenize=False).removeprefix("<bos>") + TEXT
    ids = [tokenizer.bos_token_id, *tokenizer.encode(prompt)]
    wanted = model(input_ids=torch.tensor([ids])).logits[0, -1].log_softmax(-1).topk(5)
    answer = ask_ollama(ollama, to_gguf(folder)[0], prompt)
    assert answer["prompt_eval_count"] == len(ids) and answer["done_reason"] == "length"
    found = [each["logprob"] for each in answer["logprobs"][0]["top_logprobs"]]
    assert found == pytest.approx(wanted.values.tolist(), abs=AGREE)

    stops = [tokenizer.eos_token_id, wanted.indices[0].item()]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stops}))
    assert ask_ollama(ollama, to_gguf(folder)[0], prompt)["done_reason"] == "stop"
