"""A folder means the model that transformers loads from it. Each case is a tiny Llama as some
training leaves it, and gives the clean bytes, a warning, or a refusal that names the cause."""

import numpy as np
import pytest

from harness.files import FLOATS, unpack, untar, weights
from harness.server import ok, refused, warnings_of
from support.small_llama import TENSORS, convert, read

EMBEDDINGS, HEAD = "model.embed_tokens.weight", "lm_head.weight"
UNTIED = {"tie_word_embeddings": False}
WITH_HEAD = TENSORS | {HEAD: weights(6, 32, seed=9).astype(FLOATS["bf16"])}
QUERY = "model.layers.0.self_attn.q_proj"


@pytest.fixture(params=["gguf", "compressed-tensors"])
def send(request, server):
    def send(tensors, config=(), **options):
        files = {"model.safetensors": tensors}
        scheme = "q8_0" if request.param == "gguf" else "int8"
        return convert(server, config, files=files, format=request.param, scheme=scheme, **options)

    return send


def renamed(tensors, rename):
    return {rename(name): value for name, value in tensors.items()}


def without(tensors, part):
    return {name: value for name, value in tensors.items() if part not in name}


def details_of(job):
    return " ".join(warning["detail"] for warning in job["warnings"])


WRAPPERS = {
    "torch.compile": lambda name: f"_orig_mod.{name}",
    "data parallel": lambda name: f"module.{name}",
    "both": lambda name: f"module._orig_mod.{name}",
    "compiled body": lambda name: name.replace("model.", "model._orig_mod."),
    "compiled layers": lambda name: name.replace("layers.0.", "layers.0._orig_mod."),
    "checkpointed layers": lambda name: name.replace(".0.", ".0._checkpoint_wrapped_module."),
    "lightning": lambda name: f"model.{name}",
    "lightning with deepspeed": lambda name: f"_forward_module.llm.{name}",
    "peft after merging": lambda name: f"base_model.model.{name}",
    "trl": lambda name: f"pretrained_model.{name}",
    "another name for the body": lambda name: name.replace("model.", "backbone."),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrappers_names_give_the_clean_model_and_a_warning(server, send, wrapper):
    job = ok(send(renamed(WITH_HEAD, WRAPPERS[wrapper]), UNTIED)).json()
    assert warnings_of(job) == ["assumption"] and "wrapper" in details_of(job)
    clean = ok(send(WITH_HEAD, UNTIED)).json()
    assert warnings_of(clean) == [] and server.result(job) == server.result(clean)


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "model.", "base_model.model.", "net."])
def test_a_model_without_a_description_loses_its_wrapper_too(server, prefix):
    tensors = {
        "transformer.wte.weight": weights(8, 32),
        "transformer.h.0.fc.weight": weights(8, 32),
    }
    named = {"config.json": {}, "model.safetensors": renamed(tensors, lambda name: prefix + name)}
    job = ok(server.send_files(named, format="compressed-tensors")).json()
    assert {tensor["name"] for tensor in job["tensors"]} == tensors.keys()
    assert warnings_of(job) == ["assumption"]


def test_of_a_policy_and_its_reference_neither_is_picked(send):
    both = renamed(TENSORS, "policy.{}".format) | renamed(TENSORS, "reference.{}".format)
    refused(send(both), 422, "unsupported_model", "several models", "policy.", "reference.")


@pytest.mark.parametrize(
    ("tensors", "config", "problem", "words"),
    [
        (without(TENSORS, "mlp.up"), {}, (400, "malformed_file"), ["layers.0.mlp.up_proj"]),
        (TENSORS, {"num_hidden_layers": 2}, (400, "malformed_file"), ["layers.1."]),
        (TENSORS, UNTIED, (400, "malformed_file"), [HEAD, "tie_word_embeddings"]),
        (TENSORS, {"vocab_size": 8}, (422, "dimension_mismatch"), ["[6, 32]", "[8, 32]"]),
        (TENSORS | {EMBEDDINGS: weights(96)}, {}, (422, "dimension_mismatch"), ["FSDP"]),
        (TENSORS | {EMBEDDINGS: weights(0)}, {}, (400, "malformed_file"), ["ZeRO-3"]),
        (
            TENSORS | {f"{QUERY}.weight": np.ones((32, 32), "i1")},
            {},
            (422, "unsupported_model"),
            ["q_proj", "i8"],
        ),
        (
            TENSORS | {f"{QUERY}.lora_A.default.weight": weights(4, 32)},
            {},
            (422, "unsupported_model"),
            ["lora_A", "merge_and_unload"],
        ),
        (
            renamed(TENSORS, lambda name: name.replace("q_proj.", "q_proj.base_layer.")),
            {},
            (422, "unsupported_model"),
            ["base_layer", "merge_and_unload"],
        ),
    ],
)
def test_a_model_that_would_not_load_whole_is_refused(send, tensors, config, problem, words):
    refused(send(tensors, config), *problem, *words)


@pytest.mark.parametrize("name", ["model.norm.weight", EMBEDDINGS, f"{QUERY}.bias"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_diverged_tensor_is_refused_even_if_it_is_only_copied(send, name, value):
    diverged = TENSORS[name].copy()
    diverged.flat[20] = value
    refused(send(TENSORS | {name: diverged}), 422, "nonfinite_value", "index 20")


def test_a_nan_in_a_copied_tensor_is_replaced_when_asked(server, send):
    name = "model.norm.weight"
    diverged, mended = TENSORS[name].copy(), TENSORS[name].copy()
    diverged[3], mended[3] = np.nan, 0
    job = ok(send(TENSORS | {name: diverged}, nonfinite="replace")).json()
    assert warnings_of(job) == ["nonfinite_value"]
    assert server.result(job) == server.result(ok(send(TENSORS | {name: mended})).json())


def test_strict_makes_an_assumption_a_refusal(send):
    refused(send(renamed(TENSORS, "module.{}".format), strict=True), 422, "assumption", "wrapper")


def test_a_value_head_is_named(send):
    job = ok(send(TENSORS | {"v_head.summary.bias": weights(1)})).json()
    assert warnings_of(job) == ["skipped_object"] and "v_head.summary.bias" in details_of(job)


def test_a_tied_head_with_values_of_its_own_is_named(send):
    assert warnings_of(ok(send(TENSORS | {HEAD: TENSORS[EMBEDDINGS]})).json()) == []
    job = ok(send(WITH_HEAD)).json()
    assert warnings_of(job) == ["assumption"] and "values differ" in details_of(job)


def gguf_of(server, tensors, config=()):
    return ok(
        convert(server, config, files={"model.safetensors": tensors}, response="blob")
    ).content


@pytest.mark.parametrize(
    ("rename", "config"),
    [
        (lambda name: name.removeprefix("model."), {"architectures": ["LlamaModel"]}),
        (lambda name: name.removeprefix("model."), {}),
        (lambda name: name.replace(EMBEDDINGS, HEAD), {}),
        (str, {"architectures": ["FSDPLlamaForCausalLM"]}),
        (str, {"architectures": None, "model_type": "llama"}),
        (str, {"architectures": ["Qwen2ForCausalLM"], "model_type": "llama"}),
        (str, {"tie_word_embeddings": 1, "attention_bias": 1.0}),
        (str, {"rope_scaling": {}}),
    ],
)
def test_other_ways_to_save_a_model_give_the_same_gguf(server, rename, config):
    assert gguf_of(server, renamed(TENSORS, rename), config) == gguf_of(server, TENSORS)


def test_a_base_class_without_an_output_layer_converts_with_a_warning(server):
    job = ok(convert(server, UNTIED | {"architectures": ["LlamaModel"]})).json()
    assert warnings_of(job) == ["runtime_limit"] and "no output layer" in details_of(job)


def test_a_reward_model_keeps_its_score_or_is_refused(server):
    config = UNTIED | {"architectures": ["LlamaForSequenceClassification"]}
    score, options = (
        {"score.weight": weights(1, 32)},
        {"format": "compressed-tensors", "scheme": "int8"},
    )
    refused(convert(server, config, score), 422, "unsupported_model", "reward model")
    refused(convert(server, config, **options), 400, "malformed_file", "score.weight")
    folder = untar(server.result(ok(convert(server, config, score, **options)).json()))
    np.testing.assert_array_equal(
        unpack(folder["model.safetensors"])["score.weight"], score["score.weight"]
    )


def test_a_model_type_that_disagrees_with_the_class_is_named(server):
    job = ok(convert(server, {"model_type": "yi"})).json()
    assert warnings_of(job) == ["assumption"] and "'yi'" in details_of(job)


def test_rope_scaling_added_by_hand_keeps_the_base_and_says_so(server, tmp_path):
    config = {
        "rope_parameters": {"rope_theta": 5e5},
        "rope_scaling": {"type": "linear", "factor": 2},
    }
    assert warnings_of(ok(convert(server, config)).json()) == ["assumption"]
    assert (
        read(tmp_path, convert(server, config, response="blob"))[0]["llama.rope.freq_base"] == 5e5
    )


def test_a_layers_number_is_not_taken_from_the_models_name(server):
    """The last layer's errors cost most, so `auto` gives it the bytes."""
    x = weights(64, 256)
    tensors = {f"gpt2.h.{layer}.mlp.c_proj.weight": x for layer in range(8)}
    job = ok(server.send(tensors, scheme="auto", target_bpw=4.7)).json()
    sizes = {tensor["name"]: tensor["size_bytes"] for tensor in job["tensors"]}
    assert sizes["gpt2.h.7.mlp.c_proj.weight"] > sizes["gpt2.h.3.mlp.c_proj.weight"]
