"""Holds the token ids that quantd gives a text to those of another tokenizer."""

import ast
import inspect
import json
import random
from pathlib import Path

from bench import converter
from harness.server import BINARY
from support import tokenizer_files as models
from support.cli import quantd
from support.saved_models import build

SAMPLES = [
    models.TEXT,
    inspect.getsource(ast)[:20000],
    "自然言語処理は、人間の言葉を扱う。汉字𠀋與한국어 \u1112\u1161\u11ab ภาษาไทย हिन्दी العربية ١٢٣",
    "👩‍👩‍👧‍👦 🇯🇵 ❤️‍🔥 1️⃣ 🦙🦙",
    "cafe\u0301 a\u0323\u0307 a\u0307\u0323 \u212b \u0958 \u0301x",
    "a  1   22\n\n 333\t\t\n \u00a0\u3000\u2028\x85\x0b\x1c\u180e \u180e x" + " " * 300 + "y  ",
    " I'M sure it'S we'LL they'ſ ½ Ⅷ x² \x01\x04\x7f\ufffd ▁ ▁▁a",
]
SCRAPS = [" ", " ", "  ", "\n", "\t", "\r ", "\u3000", "the", "Node", "'s", "'RE", "1", "234", "_"]
SCRAPS += ["é", "e\u0301", "世", "界", "🦙", "/", "==", ".", "▁", "<", ">", "x", "ǅ", "camelCase "]


def texts_with(tokens):
    """The samples, and one long jumble in which the tokens meet every kind of neighbour."""
    jumble = "".join(random.Random(0).choices(SCRAPS * 2 + tokens, k=20000))
    return [*SAMPLES, jumble, *(f"{token}a {token} b" for token in tokens[:2])]


def encoded(model, texts, folder, vocab_size, limit=10**9, ending="txt"):
    paths = [folder / f"{i}.{ending}" for i in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    files = sorted(model.iterdir()) if model.is_dir() else [model]
    program = Path(BINARY).with_name("tokenize")
    lines = converter.run(program, vocab_size, limit, *files, "--", *paths).splitlines()
    return [json.loads(line) for line in lines]


def assert_agree(model, texts, folder, vocab_size, tokenizer, **options):
    start = tokenizer.encode("a")[: -len(tokenizer.encode("a", add_special_tokens=False))]
    for text, ours in zip(texts, encoded(model, texts, folder, vocab_size, **options), strict=True):
        theirs = tokenizer.encode(text, add_special_tokens=False)[: options.get("limit")]
        assert first_difference(ours["ids"], theirs, tokenizer) is None
        assert ours["bos"] == (start[0] if start == [tokenizer.bos_token_id] else -1)


def first_difference(ours, theirs, tokenizer):
    """With the tokens around it. pytest takes minutes to compare two long lists."""
    if ours == theirs:
        return None
    at = next((i for i, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), len(ours))
    return [tokenizer.convert_ids_to_tokens(ids[max(at - 4, 0) : at + 4]) for ids in (ours, theirs)]


def to_gguf(folder, *flags, status=0):
    out = folder.with_suffix(".gguf")
    return out, quantd(
        "quantize", folder, "-o", out, "--scheme", "f32", *flags, status=status
    ).stderr


def make_model(folder, vocab_size, family="Llama", **more):
    settings = more | {"vocab_size": vocab_size, "hidden_size": 16, "tie_word_embeddings": True}
    build(folder, family, "f32", settings | {"bos_token_id": None, "eos_token_id": None})
