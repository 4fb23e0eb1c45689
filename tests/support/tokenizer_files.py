"""Tokenizers for tiny models. Each builder writes its files, and returns what encodes a text."""

import ast
import inspect
import json
import shutil
from pathlib import Path

import sentencepiece
import transformers
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre
from tokenizers.trainers import BpeTrainer
from transformers.integrations.gguf import gguf_tokenizer_mapping
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX as QWEN2

from bench import converter
from support.llama import read_gguf

LLAMA3 = QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
TEKKEN = gguf_tokenizer_mapping._TEKKEN_SPLIT
LEAD, ENDING = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
O200K = f"{LEAD}{UPPER}*{LOWER}+{ENDING}|{LEAD}{UPPER}+{LOWER}*{ENDING}|"
O200K += r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
DEEPSEEK = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
]
CORPUS = [*inspect.getsource(ast).splitlines(), *["In 2048, 12345 naïve camelCase's cafés"] * 99]
TEXT = "The node's 12345 naïve camelCase values,\n\n\treturn  self.visit(2048) 世界 🦙!"
TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def split(regex):
    steps = [pre.Split(Regex(regex), "isolated"), pre.ByteLevel(False, use_regex=False)]
    return pre.Sequence(steps)


def save(folder, tokenizer, bos=None, **settings):
    if bos:
        added = [(bos, tokenizer.token_to_id(bos))]
        template = processors.TemplateProcessing(f"{bos} $A", special_tokens=added)
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    tokenizer.decoder = tokenizer.decoder or decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": bos} | settings
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return lambda text: tokenizer.encode(text).ids


def trained(folder, splitter, ignore_merges=False, **settings):
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = splitter
    alphabet, specials = pre.ByteLevel.alphabet(), ["<s>", "</s>"]
    trainer = BpeTrainer(
        vocab_size=900, initial_alphabet=alphabet, special_tokens=specials, show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.add_tokens(["<|unmarked|>", "camelCase "])
    return save(folder, tokenizer, eos_token="</s>", **settings)


def merges_as_strings(folder):
    encode = trained(folder, split(QWEN2))
    edit(
        folder / "tokenizer.json",
        lambda t: t["model"].update(merges=[" ".join(pair) for pair in t["model"]["merges"]]),
    )
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return encode


def real(folder, name, regex, **settings):
    """From the copy of a real vocabulary that llama.cpp keeps for its own tests."""
    pairs, _ = read_gguf(converter.HOME / "models" / f"ggml-vocab-{name}.gguf")
    tokens, types, merges = (
        pairs[f"tokenizer.ggml.{key}"][1][1] for key in ("tokens", "token_type", "merges")
    )
    vocabulary = {token: i for i, token in enumerate(tokens) if types[i] == 1}
    merges = [tuple(merge.split(" ")) for merge in merges]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=name == "llama-bpe"))
    tokenizer.pre_tokenizer = split(regex)
    tokenizer.normalizer = normalizers.NFC() if name == "qwen2" else None
    tokenizer.add_special_tokens([t for t, kind in zip(tokens, types, strict=True) if kind == 3])
    return save(folder, tokenizer, **settings)


def smollm(folder):
    for name in "tokenizer.json", "tokenizer_config.json":
        with open(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name), "rb") as file:
            (folder / name).write_bytes(file.read())
    return lambda text: Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids


def pieces(folder, **options):
    with (folder / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS),
            model_writer=file,
            vocab_size=900,
            model_type="bpe",
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            minloglevel=2,
            **options,
        )
    (folder / "added_tokens.json").write_text(json.dumps({"<tool>": 900, "<end>": 901}))
    added = {"0": "<unk>", "1": "<s>", "2": "</s>", "901": "<end>"}
    decoder = {i: {"content": text, "special": True} for i, text in added.items()}
    decoder["902"] = {"content": "<a▁b>", "special": False}
    settings = {"added_tokens_decoder": decoder, "add_bos_token": True, "add_eos_token": False}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return sentencepiece.SentencePieceProcessor(
        str(folder / "tokenizer.model"), add_bos=True
    ).encode


def pieces_as_json(folder):
    """What transformers 5 saves of a SentencePiece model."""
    encode = pieces(folder)
    for name in "added_tokens.json", "tokenizer_config.json":
        (folder / name).unlink()
    tokenizer = transformers.LlamaTokenizer.from_pretrained(folder, add_bos_token=True)
    tokenizer.add_tokens([AddedToken("<tool>")])
    tokenizer.save_pretrained(folder)
    (folder / "tokenizer.model").unlink(missing_ok=True)
    assert tokenizer.encode(TEXT) == encode(TEXT)
    return tokenizer.encode


MISTRAL = Path("build/mistral")  # the environment that has mistral-common
TEKKEN_SPECIALS = """<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS]
    [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE]
    [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT] [ARGS] [CALL_ID] [THINK] [/THINK]"""


def published_tekken():
    [path] = MISTRAL.glob("lib/*/site-packages/mistral_common/data/tekken_240911.json")
    return path


def write_tekken(folder, version, size, special_ids=1000):
    """Mistral's vocabulary, or its start, with the list of special tokens that newer files have."""

    def change(document):
        del document["image"]
        document["config"] |= {
            "version": version,
            "default_vocab_size": size,
            "default_num_special_tokens": special_ids,
        }
        document["vocab"] = document["vocab"][:size]
        document["special_tokens"] = [
            {"rank": i, "token_str": text, "is_control": True}
            for i, text in enumerate(TEKKEN_SPECIALS.split())
        ]

    edit(shutil.copyfile(published_tekken(), folder / "tekken.json"), change)
