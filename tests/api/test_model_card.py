"""What a model card gives a GGUF file. llama.cpp's gguf package says what it should."""

import gguf
import pytest

from harness.server import ok
from support.adapters import BASE, GGUF, adapter, send
from support.cli import quantd, write_folder
from support.client import connect
from support.remote import put_on_hub
from support.small_llama import convert, read

CARD = """---
model_name: 'Zo\u00eb''s "Tiny"'
tags: [a, {license: wrong}]
model-index:
- name: x
  results: [{license: wrong, base_model: wrong/wrong}]
license: other  # see below
license_name: >-
  Tiny
  Licence
license_link: https://example.com/licence#top
base_model:
  - Tiny/First
  - https://huggingface.co/Small/Second
---
# Tiny

license: wrong
---
"""
SAID = "general.name", "general.license", "general.base_model"


def said(tmp_path, reply):
    return {key: value for key, value in read(tmp_path, reply)[0].items() if key.startswith(SAID)}


def with_card(server, card, **options):
    return convert(server, files={"README.md": card}, **options)


def test_the_keys_are_those_of_llama_cpps_converter(server, tmp_path):
    write_folder(tmp_path / "model", {"README.md": CARD.encode()})
    writer = gguf.GGUFWriter(None, "llama")
    gguf.Metadata.load(model_path=tmp_path / "model").set_gguf_meta_model(writer)
    theirs = {key: each.value for key, each in writer.kv_data[0].items() if key.startswith(SAID)}
    theirs["general.base_model.1.repo_url"] = "https://huggingface.co/Small/Second"
    assert len(theirs) == 11
    assert said(tmp_path, with_card(server, CARD.encode(), response="blob")) == theirs


def test_a_card_may_be_saved_in_any_editor(server):
    cards = CARD, "\ufeff" + CARD.replace("\n", "\r\n"), "\n" + CARD.replace("  - ", "\t- ")
    cards = [*(card.encode() for card in cards), CARD.encode() + b"caf\xe9 \x01"]
    assert len({ok(with_card(server, card, response="blob")).content for card in cards}) == 1


@pytest.mark.parametrize(
    ("card", "wanted"),
    [
        ("# No YAML\nlicense: mit", {}),
        ("---\n---", {}),
        ("---\nlicense:\nlicense_name: null\nmodel_name: ~\n---", {}),
        ("---\nlicense: [mit, apache-2.0]\n---", {"general.license": "mit,apache-2.0"}),
        ("---\n? [a]\n: b\nc: &d {e: f}\ng: *d\nlicense: mit\n---", {"general.license": "mit"}),
        ("---\nbase_model: [/home/me/base, ./base, ../base, out/run/base, base]\n---", {}),
    ],
)
def test_only_what_the_card_states_is_written(server, tmp_path, card, wanted):
    assert said(tmp_path, with_card(server, card.encode(), response="blob")) == wanted
    assert ok(with_card(server, card.encode())).json()["warnings"] == []


@pytest.mark.parametrize(
    ("yaml", "cause"),
    [
        (b"license: mit\nname: a: b", "line 3"),
        (b"- license", "no keys"),
        (b"license: caf\xe9 x", "UTF-8"),
        (b"a: " + b"[" * 1_000_000, "nested"),
    ],
    ids=["syntax", "list", "latin-1", "deep"],
)
def test_a_card_that_is_not_valid_gives_a_warning(server, yaml, cause):
    [warning] = ok(with_card(server, b"---\n" + yaml + b"\n---\n")).json()["warnings"]
    assert warning["code"] == "skipped_object"
    assert "README.md" in warning["detail"] and cause in warning["detail"]


def test_the_card_comes_by_every_way(start, remote, tmp_path):
    server = start("--file-root", tmp_path, env={"HF_ENDPOINT": remote.url})
    files = BASE | {"README.md": CARD.encode()}
    write_folder(folder := tmp_path / "model", files)
    put_on_hub(remote, "o/card", files)
    wanted = ok(server.send_files(files, response="blob", **GGUF)).content
    assert b"Tiny Licence" in wanted
    for source in f"file://{folder}", "hf://o/card":
        reply = server.post("/quantize", json={"source": source, "response": "blob"} | GGUF)
        assert ok(reply).content == wanted
    with connect(server.url) as client:
        assert client.quantize(folder, **GGUF).read() == wanted
    quantd("quantize", folder, "-o", tmp_path / "out.gguf", "--scheme", GGUF["scheme"])
    assert (tmp_path / "out.gguf").read_bytes() == wanted


def test_a_merged_model_has_the_adapters_card_and_not_the_bases(server, tmp_path):
    base = BASE | {"README.md": CARD.encode()}
    for card, wanted in ({}, {}), ({"README.md": b"---\nlicense: mit\n---"}, {SAID[1]: "mit"}):
        reply = send(server, adapter() | card, base, response="blob", **GGUF)
        assert said(tmp_path, reply) == wanted
