"""Tiny Hugging Face folders, through quantd and through llama.cpp's own two tools."""

import ast
import inspect
import json
import runpy
import struct
import sys
from functools import cache, partial

import pytest
import sentencepiece
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre
from tokenizers.trainers import BpeTrainer
from transformers.integrations.gguf import gguf_tokenizer_mapping
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX as QWEN2

from bench import converter
from support.server import ok

LLAMA3 = QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
TEKKEN = gguf_tokenizer_mapping._TEKKEN_SPLIT
CORPUS = [*inspect.getsource(ast).splitlines(), *["In 2048, 12345 naïve camelCase's cafés"] * 99]
TEXT = "The node's 12345 naïve camelCase values,\n\n\treturn  self.visit(2048) 世界 🦙!"
TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"


def read_gguf(path):
    """Pairs and tensors, with their types. The gguf package is slow on a large vocabulary."""
    data, at = path.read_bytes(), 8

    def take(kind):
        nonlocal at
        if kind == 9:
            item, count = take(4), take(10)
            return item, [take(item) for _ in range(count)]
        form = f"<{take(10)}s" if kind == 8 else "<" + "BbHhIif?__Qqd"[kind]
        [value] = struct.unpack_from(form, data, at)
        at += struct.calcsize(form)
        return value.decode() if kind == 8 else value

    tensor_count, pair_count = take(10), take(10)
    pairs = {take(8): (kind := take(4), take(kind)) for _ in range(pair_count)}
    assert len(pairs) == pair_count
    heads = [
        (take(8), [take(10) for _ in range(take(4))], take(4), take(10))
        for _ in range(tensor_count)
    ]
    data, ends = data[at + -at % 32 :], [head[-1] for head in heads[1:]] + [None]
    return pairs, {
        name: (dims, kind, data[start:end])
        for (name, dims, kind, start), end in zip(heads, ends, strict=False)
    }


# ---- Tokenizers. Each writes its files, and returns what encodes a text with them. ----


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


# ---- Models ----

NAMED = [{"name": name, "template": name + TEMPLATE} for name in ("default", "tool use")]
LLAMA3_ROPE = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3_ROPE |= {"original_max_position_embeddings": 8192}
YARN = {"factor": 4.0, "original_max_position_embeddings": 32768, "beta_fast": 24.0}
# The family, the dtype, the tokenizer, its name if the converter cannot know it, and the config.
CASES = {
    "smollm": ("Llama", "bf16", smollm, None, {"vocab_size": 49152, "tie_word_embeddings": True}),
    "llama2": ("Llama", "f16", pieces, None, {"attention_bias": True, "mlp_bias": True}),
    "llama3": (
        "Llama",
        "bf16",
        partial(real, name="llama-bpe", regex=LLAMA3, bos="<|begin_of_text|>"),
        None,
        {"vocab_size": 128256, "head_dim": 128, "tie_word_embeddings": True}
        | {"rope_theta": 500000.0, "rope_scaling": LLAMA3_ROPE | {"factor": 8.0}},
    ),
    "llama3-unmerged": (
        "Llama",
        "f32",
        partial(trained, splitter=split(LLAMA3)),
        "smaug-bpe",
        {"head_dim": 64, "rope_parameters": LLAMA3_ROPE | {"factor": 32.0, "rope_theta": 5e5}},
    ),
    "llama-gpt2": (
        "Llama",
        "bf16",
        partial(trained, splitter=pre.ByteLevel(False)),
        "gpt-2",
        {"rope_scaling": {"type": "linear", "factor": 2.0}},
    ),
    "mistral": ("Mistral", "bf16", pieces_as_json, None, {"vocab_size": 901}),
    "nemo": (
        "Mistral",
        "bf16",
        partial(
            trained, splitter=split(TEKKEN), ignore_merges=True, bos="<s>", chat_template=NAMED
        ),
        "tekken",
        {"head_dim": 32, "rope_theta": 1e6},
    ),
    "qwen2": (
        "Qwen2",
        "bf16",
        partial(real, name="qwen2", regex=QWEN2, eos_token="<|im_end|>", add_bos_token=False),
        None,
        {
            "vocab_size": 151936,
            "tie_word_embeddings": True,
            "rope_scaling": YARN | {"type": "yarn"},
        },
    ),
    "qwen3": (
        "Qwen3",
        "bf16",
        merges_as_strings,
        "qwen2",
        {"head_dim": 32, "rope_parameters": YARN | {"rope_type": "yarn", "rope_theta": 1e6}},
    ),
}


def build(folder, family, dtype, settings):
    settings = {
        "vocab_size": 928,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 131072,
    } | settings
    config = getattr(transformers, f"{family}Config")(**json.loads(json.dumps(settings)))
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():  # norms and biases too, or their order would not show
        torch.nn.init.normal_(parameter, std=0.1)
    model.generation_config.update(do_sample=True, top_k=20, top_p=0.9, temperature=0.6)
    dtypes = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
    model.to(dtypes[dtype]).save_pretrained(folder)
    if settings.keys() & {"rope_theta", "rope_scaling"}:  # as transformers 4 saved it
        edit(folder / "config.json", lambda c: (c.pop("rope_parameters"), c.update(settings)))
        path = folder / "model.safetensors"
        buffer = {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(8)}
        save_file(load_file(path) | buffer, path)


@cache
def script():
    """In this process, since its imports take longer than its work."""
    return runpy.run_path(str(converter.SCRIPT))


def tokens_of(path, text):
    return json.loads(converter.run("llama-tokenize", "-m", path, "--ids", "-f", text))


@pytest.mark.parametrize("case", CASES)
def test_a_folder_gives_the_model_that_llama_cpp_makes_of_it(start, tmp_path, monkeypatch, case):
    family, dtype, tokenizer, pre_name, settings = CASES[case]
    folder, plain, text = tmp_path / "model", tmp_path / "plain.gguf", tmp_path / "text"
    folder.mkdir()
    encode = tokenizer(folder)
    build(folder, family, dtype, settings)
    if pre_name:
        monkeypatch.setattr(script()["TextModel"], "get_vocab_base_pre", lambda *_: pre_name)
    monkeypatch.setattr(sys, "argv", ["", str(folder), f"--outfile={plain}", f"--outtype={dtype}"])
    script()["main"]()

    server, named = start(), {path.name: path.read_bytes() for path in folder.iterdir()}
    for scheme in dtype, "q8_0", "q4_0":
        reply = server.send_files(named, format="gguf", scheme=scheme, response="blob")
        ours = tmp_path / "ours.gguf"
        ours.write_bytes(ok(reply).content)
        theirs = plain if scheme == dtype else converter.quantize(plain, tmp_path / scheme, scheme)
        (pairs, tensors), (their_pairs, their_tensors) = read_gguf(ours), read_gguf(theirs)
        assert tensors.keys() == their_tensors.keys()
        assert [name for name in tensors if tensors[name] != their_tensors[name]] == []
    assert server.peak_memory() < 128 << 20

    del their_pairs["general.name"]  # the folder's
    their_pairs.setdefault("tokenizer.ggml.add_bos_token", (7, False))
    differing = {key for key in pairs | their_pairs if pairs.get(key) != their_pairs.get(key)}
    # There the converter gives all tokens one score, and takes a null `add_prefix_space` for false.
    mistakes = {"tokenizer.ggml.scores", "tokenizer.ggml.add_space_prefix"}
    assert differing == (mistakes if tokenizer is pieces_as_json else set())

    text.write_text(TEXT)
    assert tokens_of(ours, text) == encode(TEXT)
    assert (tokens_of(theirs, text) == encode(TEXT)) == (not differing)
    converter.run(
        "llama-completion", "-m", ours, "-p", "The", "-n", 2, "-c", 64, "-no-cnv", "-t", 1
    )
