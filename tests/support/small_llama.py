"""A Llama of one layer and six tokens, whose config, tensors and tokenizer a test can change."""

import gguf

from harness.files import FLOATS, weights
from harness.server import ok
from support.smallest import TOKENIZER

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": 6,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "tie_word_embeddings": True,
    "attention_bias": True,
    "eos_token_id": [3, 2],
}
LAYER = {"input_layernorm.weight": [32], "post_attention_layernorm.weight": [32]}
LAYER |= {"mlp.gate_proj.weight": [64, 32], "mlp.up_proj.weight": [64, 32]}
LAYER |= {"mlp.down_proj.weight": [32, 64]}
for part, rows in {"q": 32, "k": 16, "v": 16, "o": 32}.items():
    LAYER |= {f"self_attn.{part}_proj.weight": [rows, 32], f"self_attn.{part}_proj.bias": [rows]}
SHAPES = {"model.embed_tokens.weight": [6, 32], "model.norm.weight": [32]}
SHAPES |= {f"model.layers.0.{name}": shape for name, shape in LAYER.items()}
TENSORS = {name: weights(*shape).astype(FLOATS["bf16"]) for name, shape in SHAPES.items()}


def field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


def pieces(trainer=b"\x18\x02\x98\x02\x01", normalizer=b""):
    """A SentencePiece model. The trainer's fields say BPE with byte fallback."""
    listed = b"".join(field(1, field(1, text) + b"\x15\0\0\x80\xbf") for text in (b"a", b"b"))
    return listed + field(2, trainer) + field(3, normalizer)


def without_none(named):
    return {name: value for name, value in named.items() if value is not None}


def convert(server, config=(), tensors=(), files=(), **options):
    """Sends the model with these changes; None takes a tensor or a file away."""
    named = {
        "config.json": CONFIG | dict(config),
        "model.safetensors": without_none(TENSORS | dict(tensors)),
        "tokenizer.json": TOKENIZER,
    } | dict(files)
    return server.send_files(without_none(named), **{"format": "gguf", "scheme": "f32"} | options)


def read(tmp_path, reply):
    (tmp_path / "model.gguf").write_bytes(ok(reply).content)
    reader = gguf.GGUFReader(tmp_path / "model.gguf")
    pairs = {key: value.contents() for key, value in reader.fields.items()}
    return pairs, {tensor.name: tensor.data for tensor in reader.tensors}


def tokenizer_with(model=(), **changes):
    return {"tokenizer.json": TOKENIZER | {"model": TOKENIZER["model"] | dict(model)} | changes}


def only_pieces(data):
    return {"tokenizer.json": None, "tokenizer.model": data}


SPLIT = {"type": "Split", "pattern": {"Regex": "[aeiou]+"}, "behavior": "Isolated"}
LEADS = {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "b"}}, {"Sequence": {}}]}


LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*"
TEKKEN += r"|\s*[\r\n]+|\s+(?!\S)|\s+"


def tekken(config=(), **changes):
    """Three special tokens, then a, b and ab, and one more that the model does not have."""
    vocab = [{"rank": i, "token_bytes": b} for i, b in enumerate(["YQ==", "Yg==", "YWI=", "YmE="])]
    usual = {
        "pattern": TEKKEN,
        "default_vocab_size": 6,
        "default_num_special_tokens": 3,
        "version": "v7",
    }
    return {
        "tokenizer.json": None,
        "tekken.json": {"vocab": vocab, "config": usual | dict(config)} | changes,
    }
