"""What a job's text may cost, and that two models are compared only on the same token ids."""

import json

import pytest

from harness.files import tar
from harness.server import SANITIZED, ok, refused
from support import seeded
from support.forward import ids_for, quality, send

LETTERS = {letter: i for i, letter in enumerate(["a", "b", "c", "Ġ", "ab", "bc", "aa"])}
TEXT = b"abc cab aabc " * 20


def folder_with(vocab=LETTERS, merges=("a b", "b c", "a a"), **changes):
    tokenizer = {
        "added_tokens": [{"id": 7, "content": "<s>", "special": True}],
        "pre_tokenizer": {"type": "ByteLevel"},
        "model": {"type": "BPE", "vocab": vocab, "merges": merges},
    } | changes
    named = {"tokenizer.json": tokenizer, "tokenizer_config.json": {"bos_token": "<s>"}}
    files = {name: json.dumps(document).encode() for name, document in named.items()}
    return seeded.folder("Llama", width=64, dtype="f32") | files


FOLDER = folder_with()
SWAPPED = folder_with(LETTERS | {"a": 1, "b": 0})
LEADS = {"single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {}}]}


def as_gguf(server, folder):
    return server.blob(tar(folder), format="gguf", scheme="f32")


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (SWAPPED, "token 0 is 'b' in the quantized model, and 'a'"),
        (folder_with(added_tokens=[{"id": 7, "content": "<t>"}]), "token 7 is '<t>'"),
        (folder_with(merges=("b c", "a b", "a a")), "other merges"),
        (folder_with(post_processor=LEADS), "starts a text with <s>, and the original with no BOS"),
    ],
    ids=range(4),
)
def test_a_model_with_other_token_ids_is_not_evaluated(server, other, cause):
    for original in FOLDER, {"m.gguf": as_gguf(server, FOLDER)}:
        for quantized in other, as_gguf(server, other):
            refused(
                send(server, original, TEXT, "/evaluate", quantized),
                422,
                "dimension_mismatch",
                cause,
            )


def test_the_vocabularies_are_compared_for_a_text_of_ids_too(server):
    reply = send(server, FOLDER, ids_for(64), "/evaluate", as_gguf(server, SWAPPED))
    refused(reply, 422, "dimension_mismatch", "token 0")


def test_a_special_token_that_is_missing_counts_only_if_the_text_has_it(server):
    other = folder_with(added_tokens=[]) | {"tokenizer_config.json": b"{}"}
    assert quality(server, FOLDER, other, TEXT)["kl_divergence"] < 1e-6
    reply = send(server, FOLDER, b"<s>" + TEXT, "/evaluate", other)
    refused(reply, 422, "dimension_mismatch", "token 7 is '[PAD7]'")


def test_the_tokens_are_compared_even_if_the_pre_tokenizer_is_unknown(server):
    same, other = (as_gguf(server, f).replace(b"gpt-2", b"other") for f in (FOLDER, SWAPPED))
    assert quality(server, FOLDER, same, TEXT)["kl_divergence"] < 1e-6
    refused(send(server, FOLDER, TEXT, "/evaluate", other), 422, "dimension_mismatch", "token 0")


@pytest.mark.parametrize("unit", [b"a", b"abc", b"?"], ids=["one letter", "a word", "no tokens"])
def test_a_text_that_is_one_long_word_takes_little_memory(start, tmp_path, unit):
    """By reference: an upload's buffers would count too, until a timer gives them back."""
    (text := tmp_path / "text").write_bytes(unit * (25_000_000 // len(unit)) + TEXT)
    server = start("--file-root", tmp_path)
    options = {"format": "gguf", "scheme": "q8_0", "tokens": 2_000_000, "dry_run": True}
    ok(server.send_files(FOLDER, text=f"file://{text}", **options))
    assert SANITIZED or server.peak_memory() < 112 << 20
