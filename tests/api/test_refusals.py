"""A result that would not load, would compute something else or would hardly be quantized is
refused before the work, and `allow` writes it anyway."""

import json

import gguf
import numpy as np
import pytest

from harness.files import pack, tar, unpack, untar, weights
from harness.server import ok, refused, warnings_of
from support import seeded, smallest
from support.cli import contents, quantd, write_folder
from support.forward import ids_for, quality, send

GGUF = {"format": "gguf", "scheme": "q8_0"}
LLAMA = seeded.folder("Llama", 128)
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
MEAN = {"pooling_mode_mean_tokens": True}


def with_files(folder, named):
    return folder | {
        name: x.encode() if isinstance(x, str) else json.dumps(x).encode()
        for name, x in named.items()
    }


def with_tensors(folder, change):
    return folder | {"model.safetensors": pack(change(unpack(folder["model.safetensors"])))}


def with_modules(folder, **settings):
    """Each keyword is a module of sentence-transformers, with its config."""
    paths = {kind: f"{place}_{kind}" for place, kind in enumerate(settings, 1)}
    listed = [
        {"type": f"sentence_transformers.models.{kind}", "path": path}
        for kind, path in ({"Transformer": ""} | paths).items()
    ]
    configs = {f"{paths[kind]}/config.json": config for kind, config in settings.items()}
    return with_files(folder, {"modules.json": listed} | configs)


def with_stacked_experts(rows):
    folder = seeded.folder("Llama", 128, model_type="of_next_year", architectures=[])
    stacks = {f"model.layers.{i}.mlp.experts.up_proj": weights(4, rows, 128) for i in range(2)}
    return with_tensors(folder, lambda tensors: tensors | stacks)


RANKING = {"README.md": "---\npipeline_tag: text-ranking\n---\n"}
RERANKER = with_files(
    seeded.folder("Qwen3", 128, "f32"), RANKING | {"added_tokens.json": {"yes": 8, "no": 9}}
)
CASES = {
    "weights without their folder": (
        {"model.safetensors": LLAMA["model.safetensors"]},
        GGUF,
        ("will_not_load", "whole folder"),
    ),
    "yarn's betas": (
        seeded.folder("Qwen2", 128, rope_scaling=YARN | {"beta_fast": 4}),
        GGUF,
        ("outputs_differ", "--yarn-beta-fast 4"),
    ),
    "a Dense module": (
        with_modules(LLAMA, Pooling=MEAN, Dense={}),
        GGUF,
        ("outputs_differ", "Dense module '2_Dense'"),
    ),
    "max pooling": (
        with_modules(LLAMA, Pooling={"pooling_mode": "max"}),
        GGUF,
        ("outputs_differ", "Pooling module"),
    ),
    "pooling without the prompt": (
        with_modules(LLAMA, Pooling=MEAN | {"include_prompt": False}),
        GGUF,
        ("outputs_differ", "Pooling module"),
    ),
    "a default prompt": (
        with_files(
            with_modules(LLAMA, Pooling=MEAN),
            {
                "config_sentence_transformers.json": {
                    "prompts": {"q": "find: "},
                    "default_prompt_name": "q",
                }
            },
        ),
        GGUF,
        ("outputs_differ", "default prompt: find: "),
    ),
    "lower case": (
        with_files(
            with_modules(LLAMA, Pooling=MEAN),
            {"sentence_bert_config.json": {"do_lower_case": True}},
        ),
        GGUF,
        ("outputs_differ", "lowercase"),
    ),
    "a reranker's own prompt": (
        with_files(RERANKER, {"chat_template.jinja": "{{ messages.document }}"}),
        GGUF,
        ("outputs_differ", "rerank.jinja"),
    ),
    "a Llama that ranks": (
        with_files(LLAMA, RANKING),
        GGUF,
        ("outputs_differ", "reranker"),
    ),
    "rows that fit no block": (
        seeded.folder("Llama", 40),
        GGUF,
        ("mostly_unquantized", "100%", "rows of 40 values"),
    ),
    "stacked experts of an unknown model": (
        with_stacked_experts(512),
        {"format": "compressed-tensors"},
        ("mostly_unquantized", "stacks them", "format=safetensors"),
    ),
    "groups that vLLM has no kernel for": (
        LLAMA,
        {"scheme": "w4a16", "group_size": 16},
        ("will_not_load", "Marlin"),
    ),
    "another tool's codes": (
        {
            "m.safetensors": pack(
                {"a.weight": np.ones((8, 8), "i1"), "a.weight_scale": weights(8, 1)}
            )
        },
        {},
        ("mostly_unquantized", "another tool"),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_it_is_refused_in_a_dry_run_too_and_written_if_that_code_is_allowed(server, case):
    folder, options, (code, *words) = CASES[case]
    other = "will_not_load" if code == "outputs_differ" else "outputs_differ"
    for more in {"dry_run": True}, {}, {"allow": other}:
        refused(server.send_files(folder, **options | more), 422, code, f"allow={code}", *words)
    job = ok(server.send_files(folder, allow=f"{other}, {code.upper()}", **options)).json()
    assert code in warnings_of(job) and len(server.result(job)) == job["result"]["bytes"]


def test_strict_passes_what_is_allowed_and_nothing_else(server):
    folder, options, (code, _) = CASES["a Dense module"]
    ok(server.send_files(folder, allow=[code], strict=True, **options))
    reply = server.send_files(folder, allow=code, strict=True, exclude="nothing", **options)
    refused(reply, 422, "unmatched_pattern", "strict")
    refused(server.send_files(folder, allow="all"), 400, "invalid_option", code)


def test_what_the_request_leaves_out_does_not_count_as_unquantized(server):
    assert warnings_of(server.job(tar(LLAMA), exclude="blk.*", **GGUF)) == []


def test_the_command_writes_nothing_and_names_the_way_out(tmp_path):
    write_folder(tmp_path / "m", CASES["a Dense module"][0])
    words = "quantize", tmp_path / "m", "-o", tmp_path / "m.gguf", "--scheme", "q8_0"
    assert "allow=outputs_differ" in quantd(*words, status=3).stderr
    assert not (tmp_path / "m.gguf").exists()
    assert "Dense" in quantd(*words, "--allow", "outputs_differ").stderr


def read(server, folder, tmp_path):
    job = server.job(tar(folder), **GGUF)
    (tmp_path / "m.gguf").write_bytes(server.result(job))
    return job, gguf.GGUFReader(tmp_path / "m.gguf")


@pytest.mark.parametrize("window, context", [(100, 100), (512, 512), (None, 512)])
def test_a_file_claims_only_the_context_within_a_window_that_is_ignored(
    server, tmp_path, window, context
):
    job, file = read(server, seeded.folder("Mistral", 128, sliding_window=window), tmp_path)
    assert file.fields["llama.context_length"].contents() == context
    assert warnings_of(job) == ["runtime_limit"] * (context < 512)


def test_the_tokens_of_a_logit_score_become_the_classifier(server, tmp_path):
    folder = seeded.folder("Qwen3", 128, "f32")
    scored = with_modules(folder, LogitScore={"true_token_id": 7, "false_token_id": 4})
    _, file = read(server, scored, tmp_path)
    [rows] = [t.data for t in file.tensors if t.name == "cls.output.weight"]
    assert np.array_equal(rows, unpack(folder["model.safetensors"])["lm_head.weight"][[7, 4]])
    assert file.fields["qwen3.pooling_type"].contents() == gguf.PoolingType.RANK
    lone = with_modules(folder, LogitScore={"true_token_id": 7, "false_token_id": None})
    refused(server.send(tar(lone), **GGUF), 422, "outputs_differ", "reranker")


def test_a_reranker_stays_one_through_an_adapter_and_through_compressed_tensors(server, tmp_path):
    query = "base_model.model.model.layers.0.self_attn.q_proj"
    lora = {f"{query}.lora_A.weight": weights(2, 128), f"{query}.lora_B.weight": weights(128, 2)}
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "target_modules": ["q_proj"]}
    write_folder(tmp_path / "base", RERANKER)
    write_folder(
        tmp_path / "lora",
        with_files({"adapter_model.safetensors": pack(lora)}, {"adapter_config.json": config}),
    )
    quantd(
        "quantize", "base", "--adapter", "lora", "-o", "merged", "--scheme", "w8a16", cwd=tmp_path
    )
    _, file = read(server, contents(tmp_path / "merged"), tmp_path)
    assert file.fields["qwen3.pooling_type"].contents() == gguf.PoolingType.RANK


def test_a_reranker_is_run_on_text_and_judged(server):
    ids, sizes = ids_for(500), {"tokens": 64, "context": 32}
    job = ok(send(server, RERANKER, ids, **GGUF, **sizes)).json()
    assert 0 < quality(server, RERANKER, server.result(job), ids, **sizes)["kl_divergence"] < 0.01


def test_a_result_carries_a_second_tokenizer_and_no_saved_token(server):
    secret = {"use_auth_token": "hf_secret", "token": "hf_secret"}
    more = {"qformer_tokenizer/tokenizer_config.json": secret | {"do_lower_case": True}}
    more |= {"qformer_tokenizer/vocab.txt": "a", "qformer_tokenizer/notes.txt": "hf_secret"}
    more |= {"LICENSE_KEY.txt": "hf_secret", "LICENSE-MODEL": "Share alike."}
    blob = server.blob(tar(with_files(seeded.folder("Llama", 128, **secret), more)), scheme="w8a16")
    files = untar(blob)
    assert json.loads(files["qformer_tokenizer/tokenizer_config.json"]) == {"do_lower_case": True}
    assert {"qformer_tokenizer/vocab.txt", "LICENSE-MODEL"} < set(
        files
    ) and b"hf_secret" not in blob


# Whether the output layer is the embeddings.


def wrapped(kind, whole, keeps_head=False, inner=(), **settings):
    """The folder of a vision-language model, without its tower."""
    folder = smallest.folder(kind) if kind != "mistral" else seeded.folder("Mistral", 32)
    text = json.loads(folder["config.json"])
    del text["architectures"]
    text.pop("tie_word_embeddings", None)
    config = {"model_type": whole, "text_config": text | dict(inner)} | settings
    return with_tensors(
        with_files(folder, {"config.json": config}),
        lambda tensors: {
            f"language_model.{name}": x
            for name, x in tensors.items()
            if keeps_head or "lm_head" not in name
        },
    )


TIE = "tie_word_embeddings"
F32 = {"format": "gguf", "scheme": "f32"}


@pytest.mark.parametrize(
    "folder",
    [
        wrapped("mistral", "mistral3"),
        wrapped("mistral", "mistral3", inner={TIE: True}, **{TIE: False}),
        wrapped("qwen3_5_text", "qwen3_5"),
        wrapped("gemma3_text", "gemma3", **{TIE: False}),
    ],
    ids=range(4),
)
def test_an_untied_vision_model_without_its_output_layer_is_refused(server, folder):
    refused(server.send(tar(folder), **F32), 400, "malformed_file", "lm_head.weight", "missing")


@pytest.mark.parametrize(
    "folder",
    [
        wrapped("mistral", "mistral3", keeps_head=True),
        wrapped("mistral", "mistral3", inner={TIE: True}),
        wrapped("qwen3_5_text", "qwen3_5", **{TIE: True}),
        wrapped("gemma3_text", "gemma3"),
    ],
    ids=range(4),
)
def test_a_vision_model_that_is_tied_or_has_its_output_layer_converts(server, folder):
    assert warnings_of(server.job(tar(folder), **F32)) == []


def test_a_vision_model_that_classifies_is_not_taken_for_a_language_model(server):
    folder = wrapped("gemma3_text", "gemma3", architectures=["Gemma3ForSequenceClassification"])
    refused(server.send(tar(folder), **F32), 422, "unsupported_model", "classifier")


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_one_value_that_differs_unties_the_output_layer(server, dtype):
    folder = seeded.folder("Llama", 128, "f16", vocab_size=1000, **{TIE: True})
    embeddings = weights(1000, 128).astype("f2")

    def with_head(head):
        both = {"model.embed_tokens.weight": embeddings, "lm_head.weight": head}
        return tar(with_tensors(folder, lambda tensors: tensors | both))

    head = embeddings.astype(dtype)
    assert warnings_of(server.job(with_head(head), **GGUF)) == []
    head[997, 100] += 1
    assert warnings_of(server.job(with_head(head), **GGUF)) == ["assumption"]


# Values that are not finite, in tensors that are only copied.


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_copied_nan_is_named_and_a_mask_is_not(server, dtype):
    tensors = {"w": weights(4, 8), "gain": np.array([1, np.nan, np.inf], dtype)}
    tensors["mask"] = np.array([0, -np.inf, np.finfo(dtype).max], dtype)
    job = server.job(tensors)
    [warning] = job["warnings"]
    assert (warning["code"], warning["tensor"]) == ("nonfinite_value", "gain")
    assert "2 values" in warning["detail"]
    assert unpack(server.result(job))["gain"].tobytes() == tensors["gain"].tobytes()
    refused(server.send(tensors, strict=True), 422, "nonfinite_value", "'gain'")


def test_a_nan_in_a_norm_of_any_model_is_refused(server):
    folder = seeded.folder("Llama", 128, "f32", model_type="of_next_year", architectures=[])
    broken = with_tensors(folder, lambda t: t | {"model.norm.weight": np.full(128, np.nan, "f4")})
    reply = server.send(tar(broken), format="compressed-tensors")
    refused(reply, 422, "nonfinite_value", "model.norm.weight")
