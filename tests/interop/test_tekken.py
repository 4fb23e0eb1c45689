"""Mistral's own vocabulary, from mistral-common, and the ids that this library gives with it."""

import json
import shutil
from pathlib import Path

import pytest
import transformers
from transformers.integrations.mistral.tokenizer import MistralConverter

from bench import converter
from support import llama
from support.llama import read_gguf, tokens_of
from support.token_ids import SAMPLES, encoded, make_model, to_gguf
from support.tokenizer_files import (
    LLAMA3,
    MISTRAL,
    edit,
    published_tekken,
    save,
    split,
    write_tekken,
)

SIZE = 131072
PROSE = "'The' camelCase isn't 12345 naïve paths/\n\n\treturn 世界 🦙!"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    return tmp_path / "model"


def with_tekken(folder, version, size=SIZE):
    write_tekken(folder, version, size)
    make_model(folder, size, "Mistral", sliding_window=None)


def mistrals_ids(tekken, requests):
    script = Path(__file__).with_name("mistral_ids.py")
    return json.loads(converter.run(MISTRAL / "bin/python", script, tekken, json.dumps(requests)))


def test_a_folder_with_only_tekken_json_gives_mistrals_ids(folder, tmp_path):
    shutil.copyfile(published_tekken(), folder / "tekken.json")
    make_model(folder, SIZE, "Mistral", sliding_window=None)
    gguf, _ = to_gguf(folder, "--strict")
    texts = [PROSE, "".join(SAMPLES)]
    wanted = mistrals_ids(folder / "tekken.json", texts)
    for model in folder, gguf:
        found = encoded(model, texts, tmp_path, SIZE)
        assert [
            [each["bos"], *each["ids"]] == ids for each, ids in zip(found, wanted, strict=True)
        ] == [True] * len(texts)
    (tmp_path / "text").write_text(PROSE)
    assert tokens_of(gguf, tmp_path / "text") == wanted[0]


def call(name, arguments):
    return {"id": name * 9, "type": "function", "function": {"name": name, "arguments": arguments}}


def says(role, content, **more):
    return {"role": role, "content": content} | more


FUNCTION = {
    "name": "f",
    "description": "Finds é.",
    "parameters": {"type": "object", "properties": {"a": {"type": "string"}}},
}
TALK = [
    says("system", "Be brief."),
    says("user", "One"),
    says("assistant", "Two "),
    says("user", "Three"),
]
CALLS = [
    says("assistant", "", tool_calls=[call("f", '{"a": "é"}'), call("g", '{"b": 1}')]),
    says("tool", "Four", tool_call_id="f" * 9),
    says("tool", "Five", tool_call_id="g" * 9),
]
CHATS = [
    {"messages": [says("user", [{"type": "text", "text": "One"}])]},
    {"messages": [*TALK, says("user", "Four")]},
    {"messages": TALK + CALLS, "tools": [{"type": "function", "function": FUNCTION}]},
]


@pytest.mark.parametrize("version", ["v3", "v7", "v11", "v13"])
def test_llama_server_formats_a_chat_as_mistral_common_does(folder, version):
    with_tekken(folder, version, 3000)
    with llama.serving(to_gguf(folder, "--strict")[0]) as client:
        for chat, wanted in zip(CHATS, mistrals_ids(folder / "tekken.json", CHATS), strict=True):
            prompt = client.post("/apply-template", json=chat).raise_for_status().json()["prompt"]
            found = client.post("/tokenize", json={"content": prompt, "add_special": True})
            assert found.json()["tokens"] == wanted, prompt
            client.post("/v1/chat/completions", json=chat | {"max_tokens": 1}).raise_for_status()


def test_a_version_without_a_known_chat_format_needs_a_template(folder):
    with_tekken(folder, "v99", 3000)
    assert "add a chat_template.jinja" in to_gguf(folder, status=3)[1]
    (folder / "chat_template.jinja").write_text("own")
    assert read_gguf(to_gguf(folder, "--strict")[0])[0]["tokenizer.chat_template"][1] == "own"


def test_mistral_small_3_1s_regex_is_mended_as_transformers_mends_it(folder, tmp_path):
    with_tekken(folder, "v7")
    from_tekken = read_gguf(to_gguf(folder)[0])[0]
    core = MistralConverter(str(folder / "tekken.json")).converted()
    (folder / "tekken.json").unlink()
    core.pre_tokenizer = split(LLAMA3)
    published_ids = save(folder, core, bos="<s>", eos_token="</s>")(PROSE)
    edit(folder / "config.json", lambda c: c.update(transformers_version="4.50.0"))
    mended = transformers.AutoTokenizer.from_pretrained(folder, fix_mistral_regex=True)
    gguf, said = to_gguf(folder)
    (tmp_path / "text").write_text(PROSE)
    assert tokens_of(gguf, tmp_path / "text") == mended.encode(PROSE) != published_ids
    assert encoded(folder, [PROSE], tmp_path, SIZE)[0]["ids"] == mended.encode(PROSE)[1:]
    assert "fix_mistral_regex" in said
    pairs = read_gguf(gguf)[0]
    keys = [f"tokenizer.ggml.{key}" for key in ("tokens", "token_type", "merges", "pre")]
    assert [key for key in keys if pairs[key] != from_tekken[key]] == []
