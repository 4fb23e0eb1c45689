"""Each chat template of quantd's table gives the token ids of apply_chat_template."""

import datetime
import json
import random
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import transformers
from jinja2 import TemplateError
from tokenizers import pre_tokenizers as pre

from support import tokenizer_files as models
from support.chat_templates import copy_tokenizer, published
from support.published_tokenizers import TOKENIZERS
from support.tekken_template import tekken_template
from support.token_ids import encoded, make_model, to_gguf

TABLE = Path("lib/tokenizer/chat/formats.c").read_text()
ROWS = dict(map(reversed, re.findall(r"\{0x\w+, &\w+, (\w+)\}, /\* (\S+) \*/", TABLE)))
# These have the text of a row but for the default system prompt, or the same text.
KIN = ["trl:qwen2_base", "trl:qwen2_5_base", "trl:smollm2", "guidance:qwen2dot5", "trl:qwen2"]
SIZE = 928
SCRAPS = [" ", "\n", "\n\n", "\t", "\x1c", "\u3000", "\u200b", "é", "世", "'", "\\n", "\1\3\20"]
SCRAPS += ["<think>", "</think>", "</s>", "/think", "/no_think", "{{ bos_token }}"]
RARE = ["<tool_response>x</tool_response>", "<|channel>x<channel|>", "/system_override"]


def say(role, content, **more):
    return {"role": role, "content": content} | more


USUAL = [
    [say("user", "Which node?"), say("assistant", "The first.")],
    [say("user", " A\n"), say("assistant", "\n B "), say("user", "C"), say("assistant", "\nD ")],
    [say("user", "Why?"), say("assistant", "<think>\nIt is late.\n</think>\n\nBecause.")] * 2,
    [say("user", "Is anyone there?")],
]


def random_chat(rng):
    def text():
        scraps = SCRAPS * 8 + RARE
        pieces = [*rng.choices(scraps, k=rng.randrange(4)), "word", *rng.choices(scraps, k=2)]
        return rng.choice(["".join(pieces)] * 8 + ["", " \n", rng.choice(RARE)])

    roles = ["system"] * (rng.random() < 0.5) + (["user", "assistant"] * 2)[: rng.randint(1, 4)]
    if rng.random() < 0.25:
        roles = rng.choices(["system", "user", "assistant"], k=rng.randint(1, 5))
    chat = [say(role, text()) for role in roles]
    for message in chat:
        if message["role"] == "assistant" and rng.random() < 0.4:
            message[rng.choice(["reasoning_content", "thinking", "reasoning"])] = text()
    if rng.random() < 0.25:
        message = rng.choice(chat)
        parts = [f"{rng.choice(' a')}part{rng.choice(' b')}" for _ in range(rng.randint(1, 2))]
        message["content"] = [{"type": "text", "text": part} for part in parts]
    return chat


def apply(tokenizer, chat):
    """None if the template fails, or if it prints or drops a list of parts."""
    try:
        text = tokenizer.apply_chat_template(chat, tokenize=False)
    except (TemplateError, TypeError):
        return None
    if "'type'" in text or ("part" in str(chat) and not re.search(r"\b[a ]?part[b ]?\b", text)):
        return None
    return tokenizer.apply_chat_template(chat, return_dict=False)


def replies(model, chats, folder, size=SIZE):
    lines = [json.dumps({"messages": chat}) for chat in chats]
    return encoded(model, lines, folder, size, ending="jsonl")


def assert_same(reply, wanted, tokenizer, chat):
    assert "ids" in reply, (reply, chat)
    assert tokenizer.decode(reply["ids"]) == tokenizer.decode(wanted), chat
    assert reply["ids"] == wanted, chat


@pytest.fixture(autouse=True)
def fixed_day(monkeypatch):
    clock = SimpleNamespace(now=lambda: datetime.date(2024, 7, 26))
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", clock)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its tokenizer loses no byte, so it serves every template."""
    folder = tmp_path_factory.mktemp("model")
    models.trained(folder, pre.ByteLevel(False), bos="<s>")
    make_model(folder, SIZE)
    return folder


def with_template(model, template):
    (model / "chat_template.jinja").write_bytes(template.encode())
    return transformers.PreTrainedTokenizerFast.from_pretrained(model)


@pytest.mark.parametrize("name", dict.fromkeys([*ROWS, *KIN]))
def test_a_known_template_gives_the_ids_of_transformers_or_a_refusal(server, model, tmp_path, name):
    version = name.removeprefix("tekken:")
    template = published(name) if version == name else tekken_template(server, version)
    tokenizer, rng = with_template(model, template), random.Random(0)
    chats = USUAL + [random_chat(rng) for _ in range(300)]
    compared = 0
    for chat, reply in zip(chats, replies(model, chats, tmp_path), strict=True):
        if "error" in reply and chat not in USUAL:
            assert re.search("Python client|does not take", reply["error"])
        elif (wanted := apply(tokenizer, chat)) is not None:
            assert_same(reply, wanted, tokenizer, chat)
            compared += 1
    assert compared > 50


@pytest.mark.parametrize(
    "name, old",
    [
        ("trl:smollm2", "You are a helpful AI assistant named SmolLM"),
        ("trl:qwen2_5", "You are Qwen"),
        ("trl:smollm3", "Your role as an assistant"),
        ("trl:gptoss", "You are ChatGPT"),
        ("ibm-granite/granite-4.0-350m", "Please ensure responses"),
    ],
)
def test_another_default_system_prompt_is_followed(model, tmp_path, name, old):
    edited = published(name).replace(old, r"Tu es \"Zoë\", l\'aide\n\tde C:\\ {{ x }}")
    tokenizer = with_template(model, edited.replace("\n", "\r\n"))
    for chat, reply in zip(USUAL, replies(model, USUAL, tmp_path), strict=True):
        assert_same(reply, apply(tokenizer, chat), tokenizer, chat)
        assert "Zoë" in tokenizer.decode(reply["ids"])


@pytest.mark.parametrize(
    "name, old, new",
    [
        ("trl:smollm2", "message['content']", "message['content'] | trim"),
        ("trl:smollm2", "named SmolLM", "named ' + name + '"),
        ("trl:smollm2", "SmolLM", r"Zo\u00eb"),
        ("trl:qwen2_5", r"system\nYou are Qwen", r"system\nYou are Zoe"),
        ("trl:llama3_1", "26 Jul 2024", "1 May 2025"),
        ("trl:qwen3", r"\n</think>\n\n", "</think>"),
        ("trl:cohere", "", ""),
    ],
)
def test_any_other_template_is_refused(model, tmp_path, name, old, new):
    assert old in published(name)
    with_template(model, published(name).replace(old, new))
    [reply] = replies(model, USUAL[:1], tmp_path)
    assert "not one that quantd knows; give the chats to the Python client" in reply["error"]


def assert_file_agrees(model, tokenizer, tmp_path, size):
    chats = [*USUAL, [say("user", models.TEXT + tokenizer.eos_token), say("assistant", " 世界 ")]]
    lines = "\n".join(json.dumps({"messages": chat}) for chat in chats)
    [reply] = encoded(model, [lines], tmp_path, size, ending="jsonl")
    assert_same(reply, [i for chat in chats for i in apply(tokenizer, chat)], tokenizer, chats)


@pytest.mark.parametrize(
    "name, size",
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", 49152),
        ("ibm-granite/granite-4.0-350m", 100352),
        ("allenai/OLMo-2-0425-1B-Instruct", 100352),
    ],
)
def test_a_published_tokenizer_and_its_gguf_give_the_ids_of_transformers(tmp_path, name, size):
    (folder := tmp_path / "model").mkdir()
    copy_tokenizer(folder, name)
    make_model(folder, size)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    for model in folder, to_gguf(folder)[0]:
        assert_file_agrees(model, tokenizer, tmp_path, size)


@pytest.mark.parametrize(
    "family, name",
    [
        ("mistral", "trl:mistral_7b_v0_3"),
        ("mixtral", "guidance:llama2"),
        ("gemma3", "trl:gemma3"),
        ("phi3", "trl:phi3"),
        ("phi4", "trl:phi4"),
    ],
)
def test_spaces_beside_turn_markers_get_the_ids_of_transformers(model, tmp_path, family, name):
    (folder := tmp_path / "model").mkdir()
    TOKENIZERS[family](folder)
    (folder / "chat_template.jinja").write_text(published(name))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for file in "config.json", "model.safetensors":
        shutil.copy(model / file, folder)
    assert_file_agrees(folder, tokenizer, tmp_path, SIZE)
