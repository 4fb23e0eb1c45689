"""Tiny models of many classes go out as compressed-tensors, and transformers loads them.

Each result must compute what the original does once its weights are replaced by the decoded ones.
"""

import json
from functools import cache

import pytest
import safetensors.torch
import torch
import transformers

from harness.files import untar
from harness.server import ok, refused, warnings_of
from support.tiny_models import inputs_for, outputs_of, tiny_config, tiny_model

UNIFORM = {
    "int8": {"scheme": "int8"},
    "int4": {"scheme": "int4"},  # rows of 64 and of 128 values make two groups, where a class can
    "fp8": {"scheme": "fp8_e4m3"},
}
# Three schemes and a kept layer. Experts stay with the request's scheme.
MIXED = {
    "scheme": "int4",
    "rules": [
        {"match": "*experts*", "scheme": "int4"},
        {"match": "*.1.*[._]v_proj.*", "scheme": "keep"},
        {"match": "*.1.*.value.*", "scheme": "keep"},
        {"match": "*.0.*q*", "scheme": "fp8_e4m3"},
        {"match": "*.0.*", "scheme": "int8"},
    ],
}

# What becomes of MIXED, as a part of the refusal or the warning. Every class loads with one scheme.
LOADS, INITIALIZES, RENAMES, GENERATE = "", "cannot initialize", "renames", "called once"
CLASSES = {
    # Decoders
    "LlamaForCausalLM": LOADS,
    "GraniteForCausalLM": LOADS,
    "Gemma2ForCausalLM": LOADS,
    "Phi3ForCausalLM": LOADS,
    "OPTForCausalLM": LOADS,
    "BloomForCausalLM": LOADS,
    "GPTNeoXForCausalLM": LOADS,
    "BioGptForCausalLM": LOADS,
    "FalconForCausalLM": INITIALIZES,
    "GPTBigCodeForCausalLM": INITIALIZES,
    "MambaForCausalLM": INITIALIZES,
    # Experts
    "MixtralForCausalLM": LOADS,
    "Qwen2MoeForCausalLM": LOADS,
    "Qwen3MoeForCausalLM": LOADS,
    "PhimoeForCausalLM": LOADS,
    "DeepseekV3ForCausalLM": LOADS,
    "GptOssForCausalLM": LOADS,
    # Encoders
    "BertForMaskedLM": LOADS,
    "RobertaForMaskedLM": LOADS,
    "DistilBertForMaskedLM": LOADS,
    "ElectraForMaskedLM": LOADS,
    "ModernBertForMaskedLM": INITIALIZES,
    "NomicBertModel": RENAMES,
    # Encoder-decoders
    "BartForConditionalGeneration": GENERATE,
    "MarianMTModel": GENERATE,
    "T5ForConditionalGeneration": INITIALIZES,
    # Vision
    "ViTForImageClassification": RENAMES,
    "SwinForImageClassification": RENAMES,
    "CLIPModel": GENERATE,
    "SiglipVisionModel": INITIALIZES,
    # Audio
    "WhisperForConditionalGeneration": GENERATE,
    "Wav2Vec2ForCTC": LOADS,
    "Wav2Vec2ForPreTraining": INITIALIZES,
    "HubertModel": LOADS,
    # Vision and language
    "LlavaForConditionalGeneration": LOADS,
    "Qwen2_5_VLForConditionalGeneration": LOADS,
    "Gemma3ForConditionalGeneration": INITIALIZES,
    "PaliGemmaForConditionalGeneration": INITIALIZES,
    # Classifiers and reward models
    "LlamaForSequenceClassification": LOADS,
    "Gemma2ForSequenceClassification": LOADS,
    "BertForTokenClassification": LOADS,
    "DebertaV2ForSequenceClassification": LOADS,
    # Without a head
    "Qwen3Model": LOADS,
    "BertModel": LOADS,
    "T5EncoderModel": INITIALIZES,
}
ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 6, 6]}
SETTINGS = {
    "DeepseekV3ForCausalLM": {"head_dim": 16},
    "Qwen3MoeForCausalLM": {"hidden_size": 256, "moe_intermediate_size": 96},
    "PaliGemmaForConditionalGeneration": {"vision_config": {"intermediate_size": 72}},
    "LlavaForConditionalGeneration": {"image_token_index": 4},
    "Qwen2_5_VLForConditionalGeneration": {"text_config": {"rope_parameters": ROPE}},
    "Gemma3ForConditionalGeneration": {"mm_tokens_per_image": 4},
    "LlamaForSequenceClassification": {"num_labels": 1, "pad_token_id": 0},
    "SwinForImageClassification": {
        **{"depths": [2, 2], "num_heads": [2, 2], "window_size": 2},
        **{"patch_size": 2, "image_size": 8},
    },
}


def picture_inputs(name, config):
    """A picture that takes the place of some tokens, so that the vision tower counts too."""
    if name.startswith("Qwen2_5_VL"):
        vision, tokens = config.vision_config, 1
        values = 3 * vision.temporal_patch_size * vision.patch_size**2
        inputs = {
            "pixel_values": torch.randn(4, values),
            "image_grid_thw": torch.tensor([[1, 2, 2]]),
        }
    else:
        size, tokens = config.vision_config.image_size, 4
        inputs = {"pixel_values": torch.randn(1, 3, size, size)}
    ids = torch.tensor([[5, *[config.image_token_id] * tokens, 6, 7, 8]])
    return inputs | {"input_ids": ids}


class Original:
    def __init__(self, name, folder):
        self.kind = getattr(transformers, name)
        model = tiny_model(self.kind, tiny_config(self.kind, **SETTINGS.get(name, {})))
        model.save_pretrained(folder)
        self.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.inputs = inputs_for(model)
        if hasattr(model.config, "image_token_id"):
            self.inputs = picture_inputs(name, model.config)
        self.outputs = outputs_of(model, self.inputs)

    def changed(self, change=lambda tensors: None, **settings):
        """Its files, after `change` has edited the tensors and with other settings."""
        tensors = safetensors.torch.load(self.files["model.safetensors"])
        change(tensors)
        return {
            "model.safetensors": safetensors.torch.save(tensors, {"format": "pt"}),
            "config.json": json.loads(self.files["config.json"]) | settings,
        }

    def load(self, files, folder):
        folder.mkdir(parents=True)
        for name, data in files.items():
            (folder / name).write_bytes(data)
        model, report = self.kind.from_pretrained(folder, output_loading_info=True)
        assert not any(report.values()), report
        return model


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    torch.set_num_threads(1)
    return cache(lambda name: Original(name, tmp_path_factory.mktemp(name)))


def send(server, files, **options):
    """In a tiny model, most weights may be convolutions or experts that are kept."""
    options = {"allow": "mostly_unquantized"} | options
    return server.send_files(files, format="compressed-tensors", **options)


def settings_of(server, job):
    return json.loads(untar(server.result(job))["config.json"])["quantization_config"]


def doubts_of(job):
    return [w for w in job["warnings"] if w["code"] in ("runtime_limit", "suspect_model")]


def assert_loads(server, source, job, folder):
    decoded = server.blob(b"", "/dequantize", source=f"job://{job['id']}")
    plain = source.load(source.files | {"model.safetensors": decoded}, folder / "decoded")
    loaded = source.load(untar(server.result(job)), folder / "quantized")
    ours = outputs_of(loaded, source.inputs)
    torch.testing.assert_close(ours, outputs_of(plain, source.inputs), rtol=1e-4, atol=1e-4)
    assert 0 < (ours - source.outputs).norm() < 0.5 * source.outputs.norm()


@pytest.mark.parametrize("scheme", UNIFORM)
@pytest.mark.parametrize("name", CLASSES)
def test_with_one_scheme_every_class_loads_and_agrees(server, original, tmp_path, name, scheme):
    job = ok(send(server, original(name).files, **UNIFORM[scheme])).json()
    assert not doubts_of(job)
    assert_loads(server, original(name), job, tmp_path)


@pytest.mark.parametrize("name", ["ModernBertForMaskedLM", "NomicBertModel", "HubertModel"])
def test_linear_layers_with_names_of_their_own_are_quantized(server, original, name):
    tensors = ok(send(server, original(name).files)).json()["tensors"]
    in_mlp = (t for t in tensors if ".mlp." in t["name"] or ".feed_forward." in t["name"])
    matrices = [t for t in in_mlp if len(t["shape"]) == 2]
    assert matrices and {t["scheme"] for t in matrices} == {"int8"}


@pytest.mark.parametrize(
    "name, scheme",
    [
        ("ViTForImageClassification", "w4a16_asym"),
        ("BertForMaskedLM", "w8a8"),
        ("BertForMaskedLM", "fp8_dynamic"),
        ("BertForMaskedLM", "mxfp4a16"),
        ("PhimoeForCausalLM", "fp8_dynamic"),
    ],
)
def test_a_preset_loads_with_the_weights_that_were_written(
    server, original, tmp_path, name, scheme
):
    source = original(name)
    job = ok(send(server, source.files, scheme=scheme)).json()
    decoded = server.blob(b"", "/dequantize", source=f"job://{job['id']}")
    made = source.files | {"model.safetensors": decoded}, untar(server.result(job))
    plain, ours = (
        outputs_of(source.load(files, tmp_path / str(i)), source.inputs)
        for i, files in enumerate(made)
    )
    assert not doubts_of(job)
    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "name, scheme, words",
    [
        ("MixtralForCausalLM", each, "only vLLM loads MoE experts")
        for each in ("w4a16_asym", "w8a8", "nvfp4a16")
    ]
    + [(name, "mxfp4", "bfloat16") for name in ("LlamaForCausalLM", "PhimoeForCausalLM")],
)
def test_a_preset_that_transformers_trips_over_gets_a_warning(
    server, original, name, scheme, words
):
    [doubt] = doubts_of(ok(send(server, original(name).files, scheme=scheme)).json())
    assert words in doubt["detail"]


@pytest.mark.parametrize("name", CLASSES)
def test_with_several_schemes_a_class_loads_or_the_cause_is_named(server, original, tmp_path, name):
    reply = send(server, original(name).files, **MIXED)
    if CLASSES[name] in (INITIALIZES, RENAMES):
        refused(reply, 422, "unsupported_model", CLASSES[name], "only with one scheme")
        return
    if CLASSES[name] == GENERATE:
        refused(reply, 422, "will_not_load", GENERATE)
        reply = send(
            server, original(name).files, allow="will_not_load,mostly_unquantized", **MIXED
        )
    assert not doubts_of(job := ok(reply).json())
    assert (
        len({g["weights"]["num_bits"] for g in settings_of(server, job)["config_groups"].values()})
        > 1
    )
    assert_loads(server, original(name), job, tmp_path)


@pytest.mark.parametrize(
    "name, options",
    [
        ("ViTForImageClassification", {"exclude": "*.query.*"}),
        ("Gemma3ForConditionalGeneration", MIXED | {"exclude": "*vision*"}),
        (
            "LlavaForConditionalGeneration",
            MIXED | {"rules": [{"match": "*lm_head*", "scheme": "int8"}]},
        ),
        ("MixtralForCausalLM", {"rules": [{"match": "*experts*", "scheme": "int4"}]}),
        (
            "Qwen2MoeForCausalLM",
            {"scheme": "int4", "rules": [{"match": "*.experts.*", "scheme": "int8"}]},
        ),
        ("MixtralForCausalLM", {"scheme": "fp8_e4m3", "exclude": "*.0.block_sparse_moe.*"}),
        ("GPTNeoXForCausalLM", {"rules": [{"match": "*", "scheme": "int8"}]}),
    ],
)
def test_kept_layers_and_rules_survive_the_loader(server, original, tmp_path, name, options):
    job = ok(send(server, original(name).files, **options)).json()
    assert_loads(server, original(name), job, tmp_path)


@pytest.mark.parametrize("name", ["BartForConditionalGeneration", "T5ForConditionalGeneration"])
@pytest.mark.parametrize("scheme", ["int8", "fp8"])
def test_an_encoder_decoder_generates_straight_away(server, original, tmp_path, name, scheme):
    source = original(name)
    job = ok(send(server, source.files, **UNIFORM[scheme])).json()
    model = source.load(untar(server.result(job)), tmp_path / "out")
    made = model.generate(
        torch.tensor([[5, 6]]), min_new_tokens=3, max_new_tokens=3, decoder_start_token_id=0
    )
    assert made.shape == (1, 4)


def test_a_tower_of_clip_runs_straight_away(server, original, tmp_path):
    source = original("CLIPModel")
    model = source.load(untar(server.result(ok(send(server, source.files)).json())), tmp_path / "m")
    assert model.get_text_features(source.inputs["input_ids"]).pooler_output.isfinite().all()


@pytest.mark.parametrize("name", ["Phi3ForCausalLM", "Gemma3ForConditionalGeneration"])
def test_a_matrix_that_every_layer_lacks_is_missed(server, original, name):
    refused(send(server, original(name).changed(dropping(".o_proj"))), *MISSING, "o_proj")


@pytest.mark.parametrize("options", [{"exclude": "*fc1*"}, MIXED])
def test_a_checkpoint_without_its_class_prefix_loads(server, original, tmp_path, options):
    def strip(tensors):
        for name in list(tensors):
            tensors[name.removeprefix("model.")] = tensors.pop(name)

    source = original("OPTForCausalLM")
    assert_loads(
        server, source, ok(send(server, source.changed(strip), **options)).json(), tmp_path
    )


@pytest.mark.parametrize(
    "name", ["LlamaForCausalLM", "Phi3ForCausalLM", "MixtralForCausalLM", "BertModel"]
)
def test_a_model_that_loads_by_its_names_stays_packed_until_it_runs(server, original, name):
    assert "dequantize" not in settings_of(server, ok(send(server, original(name).files)).json())


def test_an_unknown_type_is_dequantized_as_it_loads_or_else_gets_a_warning(server, original):
    files = original("StableLmForCausalLM").changed(model_type="of_next_year")
    job = ok(send(server, files)).json()
    assert settings_of(server, job)["dequantize"] and not job["warnings"]
    (doubt,) = doubts_of(ok(send(server, files, **MIXED)).json())
    assert doubt["code"] == "runtime_limit" and "does not know this model type" in doubt["detail"]


@pytest.mark.parametrize(
    "name, options, cause",
    [
        ("OpenAIGPTLMHeadModel", {}, "Conv1D"),
        ("FalconForCausalLM", {"rules": [{"match": "*.0.*", "group_size": 32}]}, "groups of 32"),
        ("Dinov2Model", {}, "splits or joins"),
        ("Llama4ForCausalLM", {}, "splits or joins"),
        ("OlmoHybridForCausalLM", {}, "scheme=fp8_e4m3"),
        ("MixtralForCausalLM", {"exclude": "*experts*"}, "would be kept"),
        ("MixtralForCausalLM", {"rules": [{"match": "*.w2.*", "scheme": "int4"}]}, "one scheme"),
        ("MixtralForCausalLM", {"scheme": "fp8_e4m3", "group_size": 32}, "scale per group"),
    ],
)
def test_what_transformers_cannot_load_is_refused(server, original, name, options, cause):
    refused(send(server, original(name).files, **options), 422, "unsupported_model", cause)


# Damaged copies of models that quantd has no description of.


def dropping(part):
    def drop(tensors):
        names = [name for name in tensors if part in name]
        assert names
        for name in names:
            del tensors[name]

    return drop


def halving(part):
    def halve(tensors):
        name = next(name for name in sorted(tensors) if part in name)
        tensors[name] = tensors[name][: len(tensors[name]) // 2].clone()

    return halve


MISSING, MISSHAPEN = (400, "malformed_file"), (422, "dimension_mismatch")
DAMAGE = [
    ("StableLmForCausalLM", dropping("layers.1."), MISSING, "'model.layers.1' are missing"),
    ("BloomForCausalLM", dropping("h.0."), MISSING, "'transformer.h.0' are missing"),
    ("BartForConditionalGeneration", dropping("decoder.layers.1."), MISSING, "decoder_layers"),
    ("LlavaForConditionalGeneration", dropping("encoder.layers.1."), MISSING, "vision_tower"),
    ("GemmaForCausalLM", dropping("layers.1.mlp"), MISSING, "layers.1.mlp"),
    ("BertModel", dropping("layer.0.output.dense.bias"), MISSING, "layer.0.output.dense.bias"),
    ("OlmoeForCausalLM", dropping("1.mlp.experts.3."), MISSING, "experts.3"),
    ("T5ForConditionalGeneration", dropping("encoder.block.1.layer.1"), MISSING, "block.1"),
    ("StableLmForCausalLM", dropping("lm_head"), MISSING, "output layer"),
    ("GPTJForCausalLM", dropping("wte"), MISSING, "embeddings"),
    ("GemmaForCausalLM", dropping("embed_tokens"), MISSING, "embeddings"),
    ("GemmaForCausalLM", halving("embed_tokens"), MISSHAPEN, "vocab_size"),
    ("BertForMaskedLM", halving("word_embeddings"), MISSHAPEN, "vocab_size"),
    ("StableLmForCausalLM", halving("lm_head"), MISSHAPEN, "lm_head"),
    ("OPTForCausalLM", halving("1.fc1.weight"), MISSHAPEN, "[64, 64]"),
    ("ViTForImageClassification", halving("1.output.dense.weight"), MISSHAPEN, "output.dense"),
    ("BertForTokenClassification", halving("classifier.weight"), MISSHAPEN, "2 labels"),
    ("GemmaForSequenceClassification", dropping("score"), MISSHAPEN, "head is missing"),
]


@pytest.mark.parametrize("name, damage, problem, cause", DAMAGE)
def test_damage_is_refused_and_only_warned_of_under_code_of_its_own(
    server, original, name, damage, problem, cause
):
    refused(send(server, original(name).changed(damage)), *problem, cause)
    own = original(name).changed(damage, auto_map={"AutoModel": "own.Model"})
    doubts = doubts_of(ok(send(server, own)).json())
    assert any(w["code"] == "suspect_model" and cause in w["detail"] for w in doubts), doubts


def test_a_config_of_another_size_is_refused_or_warned_of(server, original):
    source = original("StableLmForCausalLM")
    refused(send(server, source.changed(hidden_size=128)), *MISSHAPEN, "hidden_size")
    refused(send(server, source.changed(num_hidden_layers=3)), *MISSING, "model.layers.2")
    job = ok(send(server, source.changed(num_hidden_layers=1))).json()
    assert warnings_of(job) == ["suspect_model"]
