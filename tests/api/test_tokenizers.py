"""A folder's tokenizer in GGUF. tests/interop holds the token ids to transformers and llama.cpp."""

import pytest

from harness.files import weights
from harness.server import ok, refused, warnings_of
from support.small_llama import (
    convert,
    field,
    only_pieces,
    pieces,
    read,
    tekken,
    tokenizer_with,
)
from support.smallest import TOKENIZER

KEY, TEMPLATE = "tokenizer.ggml.", "tokenizer.chat_template"


@pytest.fixture
def converted(server, tmp_path):
    """Gives the tokenizer's pairs by their short keys, and the text of the warnings."""

    def run(files=(), config=()):
        pairs, _ = read(tmp_path, convert(server, config, files=files, response="blob"))
        warnings = ok(convert(server, config, files=files)).json()["warnings"]
        return {key.removeprefix(KEY): value for key, value in pairs.items()}, " ".join(
            f"{warning['code']}: {warning['detail']}" for warning in warnings
        )

    return run


def with_added(*texts):
    more = [{"id": 4 + i, "content": text, "special": True} for i, text in enumerate(texts)]
    return tokenizer_with(added_tokens=TOKENIZER["added_tokens"] + more)


def test_an_id_may_be_written_as_a_float(converted):
    files = tokenizer_with(
        {"vocab": {"a": 0.0, "b": 1.0, "ab": 2.0}}, added_tokens=[{"id": 3.0, "content": "</s>"}]
    )
    files |= {"added_tokens.json": {"<|go|>": 4.0}, "generation_config.json": {"eos_token_id": 4.0}}
    pairs, _ = converted(files, {"bos_token_id": 1.0, "eos_token_id": [3.0], "pad_token_id": 0.5})
    assert pairs["tokens"] == ["a", "b", "ab", "</s>", "<|go|>", "[PAD5]"]
    assert [pairs.get(f"{key}_token_id") for key in ("bos", "eos", "eot", "padding")] == [
        1,
        3,
        4,
        None,
    ]


@pytest.mark.parametrize(
    ("added", "ids", "eot", "eom", "warning"),
    [
        (["<|turn|>", "<|ask|>"], [3, 4, 5], 4, 5, ""),
        (["<|im_end|>", "<|turn|>"], [5, 4, 3, 5], 5, None, ""),
        ([], 2, None, None, "ordinary token 'ab'"),
    ],
)
def test_every_stop_token_gets_a_key(converted, added, ids, eot, eom, warning):
    pairs, said = converted(with_added(*added) | {"generation_config.json": {"eos_token_id": ids}})
    assert [pairs.get(f"{key}_token_id") for key in ("eos", "eot", "eom")] == [3, eot, eom]
    assert warning in said and bool(said) == bool(warning)


def test_merges_may_be_pairs_strings_or_lines(converted):
    lines = {"tokenizer.json": None, "vocab.json": TOKENIZER["model"]["vocab"]}
    lines |= {"merges.txt": b"#version: 0.2\r\na b\r\n"}
    lines |= {"tokenizer_config.json": {"tokenizer_class": "GPT2Tokenizer"}}
    for files in {}, tokenizer_with({"merges": ["a b"]}), lines:
        assert converted(files)[0]["merges"] == ["a b"]


def test_vocab_json_needs_a_class_and_whole_merges(server):
    files = {"tokenizer.json": None, "vocab.json": {"a": 0}, "merges.txt": b"a b\nc\n"}
    refused(convert(server, files=files), 422, "unsupported_model", "tokenizer_class")
    files["tokenizer_config.json"] = {"tokenizer_class": "Qwen2Tokenizer"}
    refused(convert(server, files=files), 400, "malformed_file", "merges.txt", "line 2")


JINJA = {"chat_template.jinja": b"file"}
CONFIGURED = {"tokenizer_config.json": {"chat_template": "config"}}
PROCESSORS = {"chat_template.json": {"chat_template": "processor"}}


@pytest.mark.parametrize(
    ("files", "template", "left_out"),
    [
        (JINJA, "file", None),
        (PROCESSORS, "processor", None),
        (JINJA | CONFIGURED, "file", "tokenizer_config.json"),
        (JINJA | PROCESSORS, "file", "chat_template.json"),
        (CONFIGURED | PROCESSORS, "config", "chat_template.json"),
        (CONFIGURED | {"chat_template.jinja": b"\xef\xbb\xbfconfig\n"}, "config\n", None),
        ({"tokenizer_config.json": {"chat_template": {"default": "named"}}}, "named", None),
    ],
)
def test_the_newest_place_gives_the_chat_template(converted, files, template, left_out):
    pairs, said = converted(files)
    assert pairs[TEMPLATE] == template
    assert f"assumption: the chat template in {left_out} differs" in said if left_out else not said


def test_named_templates_come_in_the_order_of_their_names(converted):
    files = {f"additional_chat_templates/{name}.jinja": name.encode() for name in ("z z", "rag")}
    pairs, said = converted(JINJA | files)
    assert (pairs[TEMPLATE], pairs[TEMPLATE + "s"], said) == ("file", ["rag", "z_z"], "")
    assert pairs[TEMPLATE + ".z_z"] == "z z"


def test_added_tokens_without_embeddings_make_one_warning(converted):
    files = with_added("<a>", "<b>", "<c>", "<d>") | {"added_tokens.json": {"<c>": 6, "<d>": 7}}
    pairs, said = converted(files | {"tokenizer_config.json": {"pad_token": "[PAD]"}})
    assert (
        said
        == "skipped_object: 3 added tokens have no embedding, and are left out; the first is '<c>'"
    )
    assert "padding_token_id" not in pairs


@pytest.mark.parametrize(
    ("name", "tokens"),
    [("TokenizersBackend", ["<old>", "<new>"]), ("Qwen2Tokenizer", ["<new>", "[PAD5]"])],
)
def test_the_class_decides_between_two_names_for_one_id(converted, name, tokens):
    settings = {"tokenizer_class": name, "added_tokens_decoder": {"4": {"content": "<new>"}}}
    pairs, said = converted(with_added("<old>") | {"tokenizer_config.json": settings})
    assert pairs["tokens"][4:] == tokens
    assert said.startswith("assumption") and "<new>" in said


def test_a_byte_level_token_keeps_its_space_mark(converted):
    pairs, _ = converted({"added_tokens.json": {"a▁b": 4}})
    assert pairs["tokens"][4] == "a▁b"


def flagged(text, template="", special=True, **flags):
    token = {"id": 4, "content": text, "special": special} | flags
    files = tokenizer_with(added_tokens=[*TOKENIZER["added_tokens"], token])
    return files | {"chat_template.jinja": template.encode()}


PREFIXED = {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}
LOWERED = tokenizer_with(
    {"byte_fallback": True, "vocab": {"a": 0, "b": 1}}, normalizer={"type": "Lowercase"}
)


@pytest.mark.parametrize(
    ("files", "word"),
    [
        ({"tokenizer_config.json": PREFIXED}, "add_prefix_space"),
        (
            with_added("<a>", "<b>") | {"generation_config.json": {"eos_token_id": [4, 5, 2, 1]}},
            "stop at 'b'",
        ),
        (with_added("<|tool_response>"), "stop at '</s>'"),
        (flagged("<go>", "{{ '<go>\\n' }}", rstrip=True), "`rstrip` of the added token '<go>'"),
        (flagged("<go>", "{{ '<go>' + ' ' }}", rstrip=True), "`rstrip`"),
        (flagged("<go>", "{{ text }}\n<go>", lstrip=True), "`lstrip`"),
        (flagged("bab", special=False, single_word=True), "`single_word`"),
        (
            with_added("<a>", "<b>", "<c>") | {"chat_template.jinja": b"<c>"},
            "'<c>', which has no embedding",
        ),
        (LOWERED | {"tokenizer.model": pieces()}, "Lowercase"),
    ],
    ids=range(9),
)
def test_what_gives_other_tokens_or_never_stops_is_written_only_if_allowed(server, files, word):
    refused(convert(server, files=files), 422, "outputs_differ", word, "allow=outputs_differ")
    job = ok(convert(server, files=files, allow="outputs_differ")).json()
    assert "outputs_differ" in warnings_of(job)


def test_stripping_that_the_template_never_meets_is_a_warning(converted):
    said = converted(flagged("<go>", "{{ '<go>' + text + '<go>' }}", lstrip=True, rstrip=True))[1]
    assert said.startswith("runtime_limit") and "'<go>'" in said


def test_a_tokenizer_may_have_as_many_added_tokens_as_a_speech_model(server):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    added = [{"id": 4 + i, "content": f"<|s_{i}|>"} | flags for i in range(100000)]
    files = tokenizer_with(added_tokens=TOKENIZER["added_tokens"] + added)
    files["tokenizer_config.json"] = {"added_tokens_decoder": {t["id"]: t for t in added}}
    embeddings = {"model.embed_tokens.weight": weights(100004, 32)}
    assert ok(convert(server, {"vocab_size": 100004}, embeddings, files)).json()["warnings"] == []


def adding(*texts):
    single = [{"SpecialToken": {"id": text}} for text in texts] + [{"Sequence": {}}]
    return tokenizer_with(post_processor={"type": "TemplateProcessing", "single": single})


@pytest.mark.parametrize(
    ("files", "status", "code", "word"),
    [
        (adding("a", "b"), 422, "unsupported_model", "more than one token"),
        (adding("<s>"), 422, "unsupported_model", "no such token"),
        ({"chat_template.jinja": b"caf\xe9"}, 400, "malformed_file", "UTF-8"),
        ({"chat_template.json": b"{"}, 400, "malformed_file", "chat_template"),
        (only_pieces(field(1, b"") * (4 << 20) + pieces()), 413, "too_large", "too many pieces"),
    ],
    ids=range(5),
)
def test_a_tokenizer_that_cannot_be_carried_is_refused(server, files, status, code, word):
    refused(convert(server, files=files), status, code, word)


def test_tekken_json_may_have_its_config_after_its_tokens(converted):
    pairs, said = converted(tekken(), {"eos_token_id": 2})
    assert (pairs["tokens"], pairs["merges"]) == (["<unk>", "<s>", "</s>", "a", "b", "ab"], ["a b"])
    assert (pairs["pre"], pairs["add_bos_token"], pairs["eos_token_id"]) == (
        "tekken",
        True,
        2,
    )
    assert said.startswith("skipped_object: the added token '<pad>'")


@pytest.mark.parametrize(
    ("files", "status", "code", "word"),
    [
        (tekken({"default_vocab_size": 7}), 422, "dimension_mismatch", "7 tokens"),
        (tekken({"pattern": "a+"}), 422, "unsupported_model", "a+"),
        (tekken({"default_num_special_tokens": None}), 400, "malformed_file", "`config`"),
        (tekken(vocab=[{"rank": 1, "token_bytes": "YQ=="}]), 400, "invalid_json", "`rank`"),
        (tekken(vocab=[{"rank": 0, "token_bytes": "?"}]), 400, "invalid_json", "base64"),
        (tekken(vocab=None), 400, "malformed_file", "`vocab`"),
        (
            tekken(special_tokens=[{"rank": 3, "token_str": "x"}]),
            400,
            "malformed_file",
            "special token 0",
        ),
        (tekken() | {"tekken.json": b'{"vocab": [{"rank": "'}, 400, "invalid_json", "expected"),
    ],
    ids=range(8),
)
def test_a_tekken_json_that_cannot_be_right_is_refused(server, files, status, code, word):
    refused(convert(server, files=files), status, code, "tekken.json", word)
