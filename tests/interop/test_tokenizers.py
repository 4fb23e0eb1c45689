"""Token ids from quantd's encoder, and from llama.cpp on quantd's GGUF, beside transformers'."""

import json
import random
import re
import shutil
import struct
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import transformers
from sentencepiece import SentencePieceProcessor
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, processors
from tokenizers import pre_tokenizers as pre
from tokenizers.models import BPE
from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX as QWEN3_5

from bench import converter
from support import llama
from support import tokenizer_files as models
from support.chat_templates import copy_tokenizer
from support.cli import quantd
from support.llama import read_gguf, tokens_of
from support.saved_models import build
from support.token_ids import (
    SAMPLES,
    SCRAPS,
    assert_agree,
    encoded,
    first_difference,
    make_model,
    texts_with,
    to_gguf,
)
from support.tokenizer_files import DEEPSEEK, O200K, edit


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    return tmp_path / "model"


# ---- The encoder ----


def split_by(folder, regexes, **options):
    """Trained on text that is not split, so that a merge crosses every border that is missed."""
    models.trained(folder, pre.ByteLevel(False, use_regex=False), **options)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    steps = [pre.Split(Regex(regex), "isolated") for regex in regexes]
    tokenizer.pre_tokenizer = pre.Sequence([*steps, pre.ByteLevel(False, use_regex=False)])
    tokenizer.normalizer = normalizers.NFC() if regexes == [QWEN3_5] else normalizers.Sequence([])
    tokenizer.save(str(folder / "tokenizer.json"))


# What writes the files, the size of the embeddings, and llama.cpp's name for the pre-tokenizer.
BYTE_LEVEL = {
    "smollm2": (
        partial(copy_tokenizer, name="HuggingFaceTB/SmolLM2-135M-Instruct"),
        49152,
        "smollm",
    ),
    "gpt2": (partial(copy_tokenizer, name="openai-community/gpt2"), 50257, "gpt-2"),
    "granite4": (partial(copy_tokenizer, name="ibm-granite/granite-4.0-350m"), 100352, "dbrx"),
    "llama3": (
        partial(models.real, name="llama-bpe", regex=models.LLAMA3, bos="<|begin_of_text|>"),
        128256,
        "llama-bpe",
    ),
    "qwen2": (
        partial(models.real, name="qwen2", regex=models.QWEN2, eos_token="<|im_end|>"),
        151936,
        "qwen2",
    ),
    "tekken": (
        partial(
            models.trained, splitter=models.split(models.TEKKEN), ignore_merges=True, bos="<s>"
        ),
        928,
        "tekken",
    ),
    "qwen3.5": (partial(split_by, regexes=[QWEN3_5]), 928, "qwen35"),
    "o200k": (partial(split_by, regexes=[O200K]), 928, "gpt-4o"),
    "deepseek": (partial(split_by, regexes=DEEPSEEK), 928, "deepseek-v3"),
}


@pytest.mark.parametrize("case", BYTE_LEVEL)
def test_a_folder_and_its_gguf_give_the_ids_of_transformers(folder, tmp_path, case):
    write, size, name = BYTE_LEVEL[case]
    write(folder)
    make_model(folder, size)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    texts = texts_with(list(tokenizer.get_added_vocab())[:5])
    gguf, said = to_gguf(folder)
    assert "warning" not in said
    assert read_gguf(gguf)[0]["tokenizer.ggml.pre"][1] == name
    for model in folder, gguf:
        assert_agree(model, texts, tmp_path, size, tokenizer)
    assert_agree(folder, texts[1:3], tmp_path, size, tokenizer, limit=33)
    (tmp_path / "text").write_text(models.TEXT)
    assert tokens_of(gguf, tmp_path / "text") == tokenizer.encode(models.TEXT)


@pytest.mark.parametrize(
    ("name", "size"), [("llama-spm", 32000), ("llama-bpe", 128256), ("gemma-4", 262144)]
)
def test_the_vocabularies_of_llama_cpp_give_the_ids_that_it_records(tmp_path, name, size):
    path = converter.HOME / "models" / f"ggml-vocab-{name}.gguf"
    texts = Path(f"{path}.inp").read_text().split("\n__ggml_vocab_test__\n")
    lines = Path(f"{path}.out").read_text().split("\n")[: len(texts)]
    cases = {t: list(map(int, ids.split())) for t, ids in zip(texts, lines, strict=True) if ids}
    # quantd opens no file without tensors, so this adds one.
    data = path.read_bytes()
    data = data[:8] + struct.pack("<Q", 1) + data[16:] + struct.pack("<QcIQIQ", 1, b"x", 1, 8, 0, 0)
    (tmp_path / "m.gguf").write_bytes(data + bytes(-len(data) % 32 + 32))
    lines = "\n".join(json.dumps({"text": text}) for text in cases)
    [reply] = encoded(tmp_path / "m.gguf", [lines], tmp_path, size, ending="jsonl")
    eos = read_gguf(path)[0]["tokenizer.ggml.eos_token_id"][1]
    assert reply["ids"] == [i for ids in cases.values() for i in (eos, *ids)][1:]


def with_llama_class(folder, **settings):
    models.pieces(folder, user_defined_symbols=["<own>"])
    edit(folder / "tokenizer_config.json", lambda c: c.update(settings))
    edit(folder / "tokenizer_config.json", lambda c: c.update(tokenizer_class="LlamaTokenizer"))
    edit(folder / "tokenizer_config.json", lambda c: c["added_tokens_decoder"].update(TOOL))


TOOL = {"900": {"content": "<tool>", "special": False}}


def with_steps(folder, normalizer=None, splitter=None):
    models.pieces_as_json(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    models.save(folder, tokenizer, bos="<s>")


MARK_SPACES = normalizers.Replace(" ", "▁")
PIECES = {
    "model": with_llama_class,
    "legacy": partial(with_llama_class, legacy=True),
    "no-prefix": partial(with_llama_class, add_prefix_space=False),
    "json": models.pieces_as_json,
    "prepend": partial(
        with_steps, normalizer=normalizers.Sequence([normalizers.Prepend("▁"), MARK_SPACES])
    ),
    "replace": partial(with_steps, normalizer=MARK_SPACES),
    "always": partial(with_steps, splitter=pre.Metaspace(prepend_scheme="always", split=False)),
}


@pytest.mark.parametrize("case", PIECES)
def test_sentencepiece_puts_spaces_where_transformers_does(folder, tmp_path, case):
    PIECES[case](folder)
    make_model(folder, 928)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert_agree(folder, texts_with(list(tokenizer.get_added_vocab())), tmp_path, 928, tokenizer)
    if case in ("model", "json", "no-prefix"):
        plain = [text for text in SAMPLES if not text.startswith(" ")]
        assert_agree(to_gguf(folder)[0], plain, tmp_path, 928, tokenizer)


@pytest.mark.parametrize("write", [models.merges_as_strings, PIECES["prepend"], PIECES["json"]])
def test_added_tokens_strip_and_match_as_their_flags_say(folder, tmp_path, write):
    write(folder)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    flags = [{"lstrip": True}, {"rstrip": True}, {"single_word": True}, {}]
    added = [
        AddedToken(f"[{i}{normalized:d}", normalized=normalized, **flag)
        for i, flag in enumerate(flags)
        for normalized in (False, True)
    ]
    added += [AddedToken("[31]", normalized=False), AddedToken("x y"), AddedToken("\t\t")]
    tokenizer.add_tokens(added)
    tokenizer.save_pretrained(folder)
    make_model(folder, 928)
    assert_agree(folder, texts_with([str(token) for token in added]), tmp_path, 928, tokenizer)
    said = to_gguf(folder, status=3)[1]
    assert "`lstrip` of the added token '[00'" in said and "allow=outputs_differ" in said


@pytest.mark.parametrize("write", [models.merges_as_strings, *PIECES.values()])
def test_a_text_of_many_chunks_gives_the_ids_of_the_whole(folder, tmp_path, write):
    write(folder)
    make_model(folder, 928)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokens = list(tokenizer.get_added_vocab())
    scraps = {"spaced": SCRAPS + tokens, "unspaced": [s.strip() for s in SCRAPS] + tokens}
    texts = ["".join(random.Random(1).choices(some, k=200000)) for some in scraps.values()]
    assert_agree(folder, texts, tmp_path, 928, tokenizer)


@pytest.mark.parametrize("write", [models.merges_as_strings, models.pieces_as_json])
def test_a_megabyte_without_spaces_is_one_word(folder, tmp_path, write):
    write(folder)
    make_model(folder, 928)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    texts = ["".join(random.Random(0).choices("selfnode", k=1 << 20)), " " * (1 << 19) + "."]
    assert_agree(folder, texts, tmp_path, 928, tokenizer)
    assert_agree(folder, texts, tmp_path, 928, tokenizer, limit=100)


def test_arrays_that_numpy_saves_give_their_ids_row_by_row(folder, tmp_path):
    make_model(folder, 100)
    ids, files = np.arange(3000).reshape(2, 3, 500) % 100, []
    for dtype in "u1", "i1", "<u2", ">i2", "i4", ">u4", "i8", "u8":
        for order in "CF":
            np.save(tmp_path / "ids.npy", ids.astype(dtype, order=order))
            files.append((tmp_path / "ids.npy").read_bytes())
    for reply in encoded(folder, files, tmp_path, 100, limit=2500, ending="npy"):
        assert reply == {"bos": -1, "ids": ids.ravel()[:2500].tolist()}


# ---- What fine-tuners do. Each changes a folder, and returns a part of the warning, if any. ----

CHAT = "<|im_start|>user\nThe node[PAD]<extra>value<|im_end|>\n<|endoftext|>"


def configure(folder, **settings):
    edit(folder / "tokenizer_config.json", lambda c: c.update(settings))


def with_chat_tokens(folder):
    models.merges_as_strings(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>", "<|endoftext|>"])
    models.save(folder, tokenizer, eos_token="<|im_end|>")
    return tokenizer


def new_tokens_that_are_only_named(folder):
    with_chat_tokens(folder)
    configure(folder, pad_token="[PAD]", additional_special_tokens=["<extra>"])


def ordinary_token_as_the_pad(folder):
    with_chat_tokens(folder)
    configure(folder, pad_token="ode")


def token_renamed_in_the_config_only(folder):
    at = with_chat_tokens(folder).token_to_id("<|unmarked|>")
    configure(folder, added_tokens_decoder={at: {"content": "<extra>", "special": True}})
    return "<extra>"


def eos_changed_in_the_map_only(folder):
    with_chat_tokens(folder)
    (folder / "special_tokens_map.json").write_text(json.dumps({"eos_token": "</s>"}))
    return "`eos_token`"


def bos_flag_that_the_json_lacks(folder):
    with_chat_tokens(folder)
    configure(folder, bos_token="<s>", add_bos_token=True)
    return "`add_bos_token`"


def vocab_and_merges_only(folder, name):
    tokenizer = with_chat_tokens(folder)
    tokenizer.model.save(str(folder))
    added = {t.content: i for i, t in tokenizer.get_added_tokens_decoder().items()}
    (folder / "added_tokens.json").write_text(json.dumps(added))
    (folder / "tokenizer.json").unlink()
    configure(folder, tokenizer_class=name, bos_token="<s>", add_bos_token=True)


def both_files(folder, **options):
    """With no space before a text, since llama.cpp would also put one after each added token."""
    models.pieces(folder, add_dummy_prefix=False, **options)
    for name in "added_tokens.json", "tokenizer_config.json":
        (folder / name).unlink()
    tokenizer = transformers.LlamaTokenizer.from_pretrained(folder, add_prefix_space=False)
    tokenizer.add_bos_token = True
    tokenizer.save_pretrained(folder)


def pieces_that_only_the_json_lists(folder):
    both_files(folder, user_defined_symbols=["<|im_start|>", "<|im_end|>", "<extra>"])


def pieces_that_no_json_lists(folder):
    pieces_that_only_the_json_lists(folder)
    (folder / "tokenizer.json").unlink()
    configure(folder, add_bos_token=True)


def piece_renamed_in_the_json_only(folder):
    both_files(folder, control_symbols=["[spare]"])
    for path in folder.glob("*.json"):
        path.write_text(path.read_text().replace("[spare]", "<|im_start|>"))


def vocabulary_that_outgrew_its_model_file(folder):
    both_files(folder)

    def grow(document):
        document["model"]["vocab"]["]<"] = 900
        document["model"]["merges"].insert(0, ["]", "<"])

    edit(folder / "tokenizer.json", grow)
    return "tokenizer.model is not used"


TRAITS = [
    new_tokens_that_are_only_named,
    ordinary_token_as_the_pad,
    token_renamed_in_the_config_only,
    eos_changed_in_the_map_only,
    bos_flag_that_the_json_lacks,
    pytest.param(partial(vocab_and_merges_only, name="GPT2Tokenizer"), id="gpt2_files"),
    pytest.param(partial(vocab_and_merges_only, name="Qwen2Tokenizer"), id="qwen2_files"),
    pieces_that_only_the_json_lists,
    pieces_that_no_json_lists,
    piece_renamed_in_the_json_only,
    vocabulary_that_outgrew_its_model_file,
]


@pytest.mark.parametrize("trait", TRAITS)
def test_llama_cpp_tokenizes_a_fine_tune_as_transformers_does(folder, tmp_path, trait):
    warning = trait(folder)
    make_model(folder, 928)
    tokenizer, (gguf, said) = transformers.AutoTokenizer.from_pretrained(folder), to_gguf(folder)
    assert warning in said if warning else "warning" not in said
    text = CHAT + models.TEXT
    (tmp_path / "text").write_text(text)
    assert tokens_of(gguf, tmp_path / "text") == tokenizer.encode(text)
    for model in folder, gguf:
        [ours] = encoded(model, [text], tmp_path, 928)
        assert ours["ids"] == tokenizer.encode(text, add_special_tokens=False)
    assert read_gguf(gguf)[0]["tokenizer.ggml.eos_token_id"][1] == tokenizer.eos_token_id


def test_a_trailing_token_that_is_not_the_eos_follows_the_text_in_llama_cpp(folder):
    """As Qwen3-Embedding has it. llama-tokenize would add no token after a text."""
    tokenizer = with_chat_tokens(folder)
    added = [("<|endoftext|>", tokenizer.token_to_id("<|endoftext|>"))]
    tokenizer.post_processor = processors.TemplateProcessing("$A <|endoftext|>", None, added)
    encode = models.save(folder, tokenizer, eos_token="<|im_end|>")
    make_model(folder, 928, "Qwen3")
    gguf, said = to_gguf(folder)
    command = ["llama-embedding", "-m", gguf, "-p", "The node", "--pooling", "last", "-c", "64"]
    done = subprocess.run([*command, "-t", "1", "--verbose-prompt"], capture_output=True, text=True)
    ids = re.findall(r"(\d+) -> '", done.stdout + done.stderr)
    assert list(map(int, ids)) == encode("The node")
    eot = read_gguf(gguf)[0]["tokenizer.ggml.eot_token_id"][1]
    assert eot == tokenizer.token_to_id("<|im_end|>") and "warning" not in said


def test_chat_templates_are_those_that_transformers_loads(folder):
    models.merges_as_strings(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = {
        name: f"{{{{ '{name}' }}}}" for name in ("default", "tool_use", "rag")
    }
    tokenizer.save_pretrained(folder)
    configure(folder, chat_template="{{ 'stale' }}")
    make_model(folder, 928)
    gguf, said = to_gguf(folder)
    key, pairs = "tokenizer.chat_template", read_gguf(gguf)[0]
    ours = {name: pairs[f"{key}.{name}"][1] for name in pairs[key + "s"][1][1]}
    theirs = transformers.AutoTokenizer.from_pretrained(folder).chat_template
    assert ours | {"default": pairs[key][1]} == theirs
    assert "tokenizer_config.json differs" in said


# ---- What GGUF has no key for ----


def test_a_template_keeps_its_eos_when_another_token_follows_each_text(folder):
    tokenizer = with_chat_tokens(folder)
    added = [("<|endoftext|>", tokenizer.token_to_id("<|endoftext|>"))]
    tokenizer.post_processor = processors.TemplateProcessing("$A <|endoftext|>", None, added)
    models.save(folder, tokenizer, eos_token="<|im_end|>")
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.content + eos_token }}.{% endfor %}"
    )
    make_model(folder, 928, "Qwen3")
    chat = [{"role": "user", "content": "The node"}]
    with llama.serving(to_gguf(folder, "--strict")[0]) as client:
        prompt = client.post("/apply-template", json={"messages": chat}).json()["prompt"]
    assert prompt == transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(
        chat, tokenize=False
    )


def test_llama_cpp_stops_at_four_tokens_that_it_does_not_know(folder):
    tokenizer = with_chat_tokens(folder)
    tokenizer.add_special_tokens(names := [f"<|stop{i}|>" for i in range(5)])
    models.save(folder, tokenizer, eos_token=names[0])
    make_model(folder, 928)
    ids = [tokenizer.token_to_id(name) for name in names]
    edit(folder / "generation_config.json", lambda c: c.update(eos_token_id=ids[:4]))
    with llama.serving(to_gguf(folder, "--strict")[0]) as client:
        asks = [{"prompt": "The", "n_predict": 3, "logit_bias": [[i, 1e3]]} for i in ids]
        causes = [client.post("/completion", json=ask).json()["stop_type"] for ask in asks]
    assert causes == ["eos"] * 4 + ["limit"]


def test_a_cased_wordpiece_is_refused_as_llama_cpp_would_give_other_ids(folder, tmp_path):
    copy_tokenizer(folder, "google-bert/bert-base-cased")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=28996, num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    assert "capitals" in to_gguf(folder, status=3)[1]
    gguf, _ = to_gguf(folder, "--allow", "outputs_differ")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for text, agrees in ("he lives in a town", True), ("He lives in Paris", False):
        (tmp_path / "text").write_text(text)
        assert (tokens_of(gguf, tmp_path / "text") == tokenizer.encode(text)) == agrees
    (folder / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    assert "capitals" not in to_gguf(folder)[1]


@pytest.mark.parametrize("name", ["my-Phi3-distill", "phi-3 and PHI3"])
def test_a_name_that_llama_cpp_would_take_for_phi_3s_changes_no_token(folder, tmp_path, name):
    encode = models.merges_as_strings(folder)
    make_model(folder, 928)
    edit(folder / "config.json", lambda c: c.update(_name_or_path=name))
    (tmp_path / "text").write_text(text := "The</s>\n node")
    assert tokens_of(to_gguf(folder, "--strict")[0], tmp_path / "text") == encode(text)


# ---- Gemma 4 ----


def test_gemma_4s_own_vocabulary_is_written_as_llama_cpps_converter_wrote_it(folder, tmp_path):
    """Its tokenizer.json adds no BOS, and is saved with indents, which makes it large."""
    wanted = read_gguf(converter.HOME / "models" / "ggml-vocab-gemma-4.gguf")[0]
    tokens, types, merges = (
        wanted[f"tokenizer.ggml.{key}"][1][1] for key in ("tokens", "token_type", "merges")
    )
    vocabulary = {token: i for i, token in enumerate(tokens)}
    core = Tokenizer(BPE(vocabulary, [tuple(m.split(" ")) for m in merges], byte_fallback=True))
    core.normalizer, core.pre_tokenizer = MARK_SPACES, pre.Split(" ", "merged_with_previous")
    core.add_special_tokens([t for t, kind in zip(tokens, types, strict=True) if kind in (3, 4)])
    models.save(folder, core, bos_token="<bos>", eos_token="<eos>")
    with (folder / "tokenizer.json").open("a") as file:
        file.write(" " * (8 << 20))
    assert (folder / "tokenizer.json").stat().st_size > 35e6
    sizes = {"vocab_size": len(tokens), "hidden_size": 16, "hidden_size_per_layer_input": 0}
    build(
        folder,
        "Gemma4Text",
        "f32",
        sizes | {"head_dim": 16, "global_head_dim": 32, "bos_token_id": 2},
    )
    gguf, _ = to_gguf(folder, "--strict")
    found = read_gguf(gguf)[0]
    for key in "model", "tokens", "token_type", "merges", "bos_token_id", "add_space_prefix":
        same = found[f"tokenizer.ggml.{key}"] == wanted[f"tokenizer.ggml.{key}"]
        assert same, key
    assert found["tokenizer.ggml.add_bos_token"][1] and "tokenizer.ggml.pre" not in found
    text = "<|turn>user\n" + "\n\n".join(SAMPLES) + "<turn|>\n<|channel>"
    (tmp_path / "text").write_text(text.replace("\\", "") + ".")
    ids = core.encode((tmp_path / "text").read_text()).ids
    named = transformers.PreTrainedTokenizerFast(tokenizer_object=core)
    assert first_difference(tokens_of(gguf, tmp_path / "text"), [2, *ids], named) is None
    for model in folder, gguf:
        [ours] = encoded(model, [(tmp_path / "text").read_text()], tmp_path, len(tokens))
        assert ours["bos"] == 2 and first_difference(ours["ids"], ids, named) is None


# ---- SentencePiece's scores, and tokenizer.json's merges ----


@pytest.mark.parametrize("order", ["ids", "scores"])
def test_code_gets_the_ids_of_transformers_from_both_of_mistral_7bs_files(folder, tmp_path, order):
    """transformers 5 orders the merges by id, and older versions did by score."""
    source = models.published_tekken().with_name("mistral_instruct_tokenizer_240323.model.v3")
    pieces = SentencePieceProcessor(str(shutil.copy(source, folder / "tokenizer.model")))
    transformers.LlamaTokenizer.from_pretrained(folder, add_bos_token=True).save_pretrained(folder)
    if order == "scores":
        edit(
            folder / "tokenizer.json",
            lambda t: t["model"]["merges"].sort(
                key=lambda merge: -pieces.get_score(pieces["".join(merge)])
            ),
        )
    make_model(folder, 32768, "Mistral", sliding_window=None)
    gguf, _ = to_gguf(folder, "--strict")
    (text := tmp_path / "text").write_text(code := SAMPLES[1].replace("\\", "") + ".")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert first_difference(tokens_of(gguf, text), tokenizer.encode(code), tokenizer) is None
    text.write_text(texts_with([])[-1])
    quantd("evaluate", folder, "--quantized", gguf, "--text", text, "--tokens", "16")


def test_a_prefix_setting_that_transformers_ignores_is_not_written(folder, tmp_path):
    models.pieces_as_json(folder)
    configure(folder, add_prefix_space=False)
    make_model(folder, 928, "Mistral", sliding_window=None)
    (tmp_path / "text").write_text(models.TEXT)
    wanted = transformers.AutoTokenizer.from_pretrained(folder).encode(models.TEXT)
    assert tokens_of(to_gguf(folder)[0], tmp_path / "text") == wanted
