"""Tiny Hugging Face folders, through quantd and through llama.cpp's own two tools."""

import sys
from functools import partial

import pytest
from tokenizers import pre_tokenizers as pre

from bench import converter
from harness.server import ok
from support.conversion import script
from support.llama import read_gguf, tokens_of
from support.saved_models import build
from support.tokenizer_files import (
    LLAMA3,
    QWEN2,
    TEKKEN,
    TEMPLATE,
    TEXT,
    merges_as_strings,
    pieces,
    pieces_as_json,
    real,
    smollm,
    split,
    trained,
)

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
    "mistral": (
        "Mistral",
        "bf16",
        pieces_as_json,
        None,
        {"vocab_size": 901, "sliding_window": None},
    ),
    "nemo": (
        "Mistral",
        "bf16",
        partial(
            trained, splitter=split(TEKKEN), ignore_merges=True, bos="<s>", chat_template=NAMED
        ),
        "tekken",
        {"head_dim": 32, "rope_theta": 1e6, "sliding_window": None},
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
    allowed = {"allow": "outputs_differ"} if "beta_fast" in str(settings) else {}
    for scheme in dtype, "q8_0", "q4_0":
        reply = server.send_files(named, format="gguf", scheme=scheme, response="blob", **allowed)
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
