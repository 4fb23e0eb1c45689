"""The most used checkpoint of each family, small: config.json has its keys, in the spelling of its
time, and the weights have its names, stacks, packing and leftovers."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from support.published_tokenizers import TOKENIZERS
from support.saved_models import sharpen

SEVEN = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
IN_LANGUAGE_MODEL = rf".*language_model.*\.({'|'.join(SEVEN)})"


@dataclass
class Checkpoint:
    config: dict
    tokenizer: str
    targets: list[str] | str = field(default_factory=lambda: SEVEN)  # of its usual LoRA
    stops: str = ""  # the further tokens of generation_config.json's `eos_token_id`
    warnings: set[str] = field(default_factory=set)
    stacks_experts: bool = False
    # Each changes the tensors in place. What `pack` makes is decoded, for transformers.
    add_leftovers: Callable = lambda tensors: None
    pack: Callable | None = None

    @property
    def dtype(self):
        return getattr(torch, self.config.get("dtype", self.config.get("torch_dtype", "float32")))


# ---- Configs ----

SIZES = {"vocab_size": 928, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 32768}
USUAL = SIZES | {
    "attention_dropout": 0.0,
    "initializer_range": 0.02,
    "rms_norm_eps": 1e-5,
    "use_cache": True,
}
SILU = USUAL | {"hidden_act": "silu"}
GELU = USUAL | {
    "hidden_activation": "gelu_pytorch_tanh",
    "rms_norm_eps": 1e-6,
    "attention_bias": False,
}
DELTA = {
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
TOWER = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def old(model_class, model_type, **settings):
    """As transformers 4 wrote it."""
    usual = {
        "torch_dtype": "bfloat16",
        "transformers_version": "4.51.0",
        "tie_word_embeddings": False,
    }
    return SILU | usual | {"architectures": [model_class], "model_type": model_type} | settings


def wrapper(family, model_type, text, vision, **settings):
    whole = {"architectures": [f"{family}ForConditionalGeneration"], "model_type": model_type}
    return whole | {"text_config": text, "vision_config": vision, "dtype": "bfloat16"} | settings


def layers(*kinds):
    return {"layer_types": [f"{kind}_attention" for kind in kinds], "num_hidden_layers": len(kinds)}


def mistral3(text, **settings):
    vision = TOWER | {"model_type": "pixtral", "head_dim": 16, "image_size": 28, "patch_size": 14}
    projector = {
        "multimodal_projector_bias": False,
        "projector_hidden_act": "gelu",
        "spatial_merge_size": 2,
    }
    text = SILU | {"head_dim": 32, "sliding_window": None} | text
    return wrapper(
        "Mistral3",
        "mistral3",
        text,
        vision,
        image_token_index=10,
        vision_feature_layer=-1,
        **projector,
        **settings,
    )


def qwen3_5(family, model_type, **text):
    rope = {"rope_type": "default", "rope_theta": 10**7, "partial_rotary_factor": 0.25}
    rope |= {"mrope_interleaved": True, "mrope_section": [2, 1, 1]}
    text = SILU | layers("linear", "linear", "linear", "full") | text
    text |= {
        "model_type": f"{model_type}_text",
        "head_dim": 32,
        "rope_parameters": rope,
        "attention_bias": False,
        "attn_output_gate": True,
        "full_attention_interval": 4,
        "mlp_only_layers": [],
    }
    text |= DELTA | {
        "mtp_num_hidden_layers": 1,
        "mtp_use_dedicated_embeddings": False,
        "mamba_ssm_dtype": "float32",
    }
    if "num_experts" in text:
        del text["intermediate_size"]
    vision = {
        "model_type": model_type,
        "depth": 1,
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_heads": 2,
        "out_hidden_size": 64,
        "num_position_embeddings": 16,
        "patch_size": 4,
        "deepstack_visual_indexes": [],
    }
    return wrapper(
        family,
        model_type,
        text,
        vision,
        tie_word_embeddings=False,
        image_token_id=926,
        video_token_id=927,
    )


def gemma4(audio, **text):
    whole = {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25}
    ropes = {
        "full_attention": whole,
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    }
    usual = (
        GELU
        | layers("sliding", "sliding", "full", "sliding", "full")
        | {
            "model_type": "gemma4_text",
            "head_dim": 32,
            "global_head_dim": 64,
            "rope_parameters": ropes,
            "sliding_window": 16,
            "final_logit_softcapping": 30.0,
            "tie_word_embeddings": True,
            "use_double_wide_mlp": False,
            "vocab_size_per_layer_input": 928,
            "pad_token_id": 0,
        }
    )
    vision = TOWER | {
        "model_type": "gemma4_vision",
        "head_dim": 16,
        "num_key_value_heads": 2,
        "patch_size": 4,
        "position_embedding_size": 16,
        "use_clipped_linears": bool(audio),
    }
    ids = {"image_token_id": 925, "audio_token_id": 926, "video_token_id": 927}
    return wrapper(
        "Gemma4",
        "gemma4",
        usual | text,
        vision,
        audio_config=audio,
        tie_word_embeddings=True,
        **ids,
    )


QWEN = {
    "rope_theta": 1e6,
    "rms_norm_eps": 1e-6,
    "use_sliding_window": False,
    "max_window_layers": 2,
}
QWEN3 = QWEN | {
    "head_dim": 32,
    "attention_bias": False,
    "rope_scaling": None,
    "sliding_window": None,
}
GRANITE = {
    "attention_multiplier": 0.4,
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.22,
    "logits_scaling": 6.0,
    "attention_bias": False,
    "rope_scaling": None,
    "tie_word_embeddings": True,
}
ROUTED = {
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "output_router_logits": False,
    "router_aux_loss_coef": 0.0,
}
MAMBA = {
    "layer_types": ["mamba", "attention", "mamba"],
    "num_hidden_layers": 3,
    "mamba_chunk_size": 256,
    "mamba_conv_bias": True,
    "mamba_d_conv": 4,
    "mamba_d_head": 32,
    "mamba_d_state": 16,
    "mamba_expand": 2,
    "mamba_n_groups": 1,
    "mamba_n_heads": 4,
    "mamba_proj_bias": False,
    "normalization_function": "rmsnorm",
    "position_embedding_type": "nope",
    "shared_intermediate_size": 96,
}
SHARED = {
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 32,
    "n_routed_experts": 8,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "num_experts_per_tok": 2,
    "num_nextn_predict_layers": 1,
}
PHI = {
    "attention_bias": False,
    "embd_pdrop": 0.0,
    "resid_pdrop": 0.0,
    "rope_scaling": None,
    "max_position_embeddings": 4096,
    "original_max_position_embeddings": 4096,
    "pad_token_id": 0,
}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
YARN = {"factor": 8, "beta_fast": 32, "beta_slow": 1, "original_max_position_embeddings": 4096}
LEVEL = YARN | {"type": "yarn", "mscale": 1.0, "mscale_all_dim": 1.0}
AUDIO = {
    "model_type": "gemma4_audio",
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "output_proj_dims": 32,
    "subsampling_conv_channels": [8, 4],
}


def own_code(name, family):
    return {
        "AutoConfig": f"configuration_{name}.{family}Config",
        "AutoModelForCausalLM": f"modeling_{name}.{family}ForCausalLM",
    }


# ---- Tensors that transformers does not save ----


def add_mtp_module(tensors):
    tensors |= {
        "mtp.layers.0." + name.partition(".layers.3.")[2]: x.clone()
        for name, x in tensors.items()
        if ".layers.3." in name
    }
    tensors["mtp.fc.weight"] = torch.ones(64, 128).bfloat16()


def add_mtp_layer(tensors):
    tensors |= {
        name.replace("layers.1.", "layers.2."): x.clone()
        for name, x in tensors.items()
        if "layers.1." in name
    }
    tensors["model.layers.2.eh_proj.weight"] = torch.ones(64, 128).bfloat16()
    for name in "model.embed_tokens", "lm_head":
        copy = name.replace("model.", "").replace("lm_head", "shared_head.head")
        tensors[f"model.layers.2.{copy}.weight"] = tensors[f"{name}.weight"].clone()


def add_keys_of_sharing_layers(tensors):
    for source, layer in (1, 3), (2, 4):
        for part in "k_proj", "v_proj", "k_norm":
            name = f"model.language_model.layers.{{}}.self_attn.{part}.weight"
            tensors[name.format(layer)] = tensors[name.format(source)].flip(0)


def as_gemma3(tensors):
    for name in list(tensors):
        tensors[name.replace("vision_tower.", "vision_tower.vision_model.")] = tensors.pop(name)


def as_gpt2(tensors):
    for name in list(tensors):
        tensors[name.removeprefix("transformer.")] = tensors.pop(name)
    tensors |= {f"h.{i}.attn.bias": torch.ones(1, 1, 1024, 1024).tril() for i in range(2)}


def as_pythia(tensors):
    for at in (f"gpt_neox.layers.{i}.attention." for i in range(2)):
        tensors[at + "bias"] = torch.ones(1, 1, 256, 256).tril().bool()
        tensors[at + "masked_bias"] = torch.tensor(-torch.inf).half()
        tensors[at + "rotary_emb.inv_freq"] = torch.tensor([1.0, 0.01]).half()


def pack_mxfp4(name, x):
    if not re.search(r"experts\.\w+_proj$", name):
        return None
    count, cols, rows = x.shape
    blocks = torch.randint(256, (count, rows, cols // 32, 16), dtype=torch.uint8)
    scales = torch.randint(120, 124, blocks.shape[:-1], dtype=torch.uint8)
    decoded = convert_moe_packed_tensors(blocks, scales, dtype=x.dtype).contiguous()
    return {f"{name}_blocks": blocks, f"{name}_scales": scales}, decoded


def pack_fp8(name, x, block=None):
    """The scale is a power of two, so that the decoded values fit bf16."""
    if not re.search(r"_proj(_with_mqa)?\.weight$", name) or re.search("vision|eh_proj", name):
        return None
    codes = (x * 256).to(torch.float8_e4m3fn)
    shape = [-(-size // block) for size in x.shape] if block else []
    parts = {name: codes, f"{name}_scale_inv": torch.full(shape, 1 / 256)}
    if not block:
        parts[name.replace(".weight", ".activation_scale")] = torch.tensor(1.0).bfloat16()
    return parts, codes.to(x.dtype) / 256


LEFT_OUT, LIMIT, DECODED = "skipped_object", "runtime_limit", "already_quantized"
CHECKPOINTS = {
    "Llama-3.1-8B-Instruct": Checkpoint(
        old(
            "LlamaForCausalLM",
            "llama",
            attention_bias=False,
            mlp_bias=False,
            pretraining_tp=1,
            rope_scaling=LLAMA3,
            rope_theta=5e5,
        ),
        "llama3",
        stops="<|end_of_text|> <|eom_id|>",
    ),
    "Mistral-7B-Instruct-v0.3": Checkpoint(
        old("MistralForCausalLM", "mistral", rope_theta=1e6, sliding_window=None),
        "mistral",
        warnings={LIMIT},
    ),
    "Mistral-Small-3.2-24B-Instruct": Checkpoint(
        mistral3({"model_type": "mistral", "rope_theta": 1e9}, tie_word_embeddings=False),
        "tekken.json",
        IN_LANGUAGE_MODEL,
        warnings={LEFT_OUT},
    ),
    "Ministral-8B-Instruct": Checkpoint(
        old(
            "MistralForCausalLM",
            "mistral",
            head_dim=32,
            rope_theta=1e8,
            sliding_window=32768,
            **layers("full", "sliding"),
        ),
        "ministral",
    ),
    "Ministral-3-8B-Instruct": Checkpoint(
        mistral3(
            {
                "model_type": "ministral3",
                "rope_parameters": LEVEL
                | {"rope_type": "yarn", "rope_theta": 1e6, "llama_4_scaling_beta": 0.1},
            },
            tie_word_embeddings=False,
            quantization_config={
                "quant_method": "fp8",
                "activation_scheme": "static",
                "weight_block_size": None,
                "modules_to_not_convert": [
                    "model.vision_tower",
                    "model.multi_modal_projector",
                    "lm_head",
                ],
            },
        ),
        "ministral3",
        IN_LANGUAGE_MODEL,
        warnings={LEFT_OUT, DECODED},
        pack=pack_fp8,
    ),
    "Mixtral-8x7B-Instruct": Checkpoint(
        old("MixtralForCausalLM", "mixtral", rope_theta=1e6, sliding_window=None, **ROUTED),
        "mixtral",
        [*SEVEN[:4], "w1", "w2", "w3"],
        warnings={LIMIT},
    ),
    "Qwen2.5-7B-Instruct": Checkpoint(
        old("Qwen2ForCausalLM", "qwen2", sliding_window=131072, **QWEN),
        "qwen",
        stops="<|endoftext|>",
    ),
    "Qwen3-0.6B": Checkpoint(
        old("Qwen3ForCausalLM", "qwen3", tie_word_embeddings=True, **QWEN3),
        "qwen",
        stops="<|endoftext|>",
        add_leftovers=lambda t: t.update(
            {"lm_head.weight": t["model.embed_tokens.weight"].clone()}
        ),
    ),
    "Qwen3-30B-A3B": Checkpoint(
        old(
            "Qwen3MoeForCausalLM",
            "qwen3_moe",
            decoder_sparse_step=1,
            mlp_only_layers=[],
            moe_intermediate_size=32,
            norm_topk_prob=True,
            num_experts=4,
            num_experts_per_tok=2,
            **QWEN3,
        ),
        "qwen",
        stops="<|endoftext|>",
    ),
    "Qwen3-Next-80B-A3B-Instruct": Checkpoint(
        old(
            "Qwen3NextForCausalLM",
            "qwen3_next",
            **DELTA,
            decoder_sparse_step=1,
            full_attention_interval=4,
            head_dim=32,
            mlp_only_layers=[],
            moe_intermediate_size=32,
            norm_topk_prob=True,
            num_experts=4,
            num_experts_per_tok=2,
            num_hidden_layers=4,
            partial_rotary_factor=0.25,
            rms_norm_eps=1e-6,
            rope_scaling=None,
            rope_theta=10**7,
            shared_expert_intermediate_size=32,
            use_sliding_window=False,
        ),
        "qwen",
        [*SEVEN[:4], "in_proj_qkvz", "in_proj_ba", "out_proj"],
        stops="<|endoftext|>",
        warnings={LEFT_OUT},
        add_leftovers=add_mtp_module,
    ),
    "Qwen3.5-27B": Checkpoint(
        qwen3_5("Qwen3_5", "qwen3_5"),
        "qwen3.5",
        [*SEVEN, "in_proj_qkv", "in_proj_z", "out_proj"],
        stops="<|endoftext|>",
        warnings={LEFT_OUT},
        add_leftovers=add_mtp_module,
    ),
    "Qwen3.5-35B-A3B": Checkpoint(
        qwen3_5(
            "Qwen3_5Moe",
            "qwen3_5_moe",
            num_experts=4,
            num_experts_per_tok=2,
            moe_intermediate_size=32,
            shared_expert_intermediate_size=32,
        ),
        "qwen3.5",
        stops="<|endoftext|>",
        warnings={LEFT_OUT},
        stacks_experts=True,
        add_leftovers=add_mtp_module,
    ),
    "gemma-2-2b-it": Checkpoint(
        old(
            "Gemma2ForCausalLM",
            "gemma2",
            **GELU,
            hidden_act="gelu_pytorch_tanh",
            head_dim=32,
            query_pre_attn_scalar=32,
            sliding_window=16,
            attn_logit_softcapping=50.0,
            final_logit_softcapping=30.0,
            cache_implementation="hybrid",
            rope_theta=1e4,
            tie_word_embeddings=True,
        ),
        "gemma2",
        stops="<end_of_turn>",
    ),
    "gemma-3-4b-it": Checkpoint(
        wrapper(
            "Gemma3",
            "gemma3",
            SIZES
            | {
                "model_type": "gemma3_text",
                "num_hidden_layers": 6,
                "head_dim": 32,
                "query_pre_attn_scalar": 32,
                "sliding_window": 16,
                "rope_scaling": {"rope_type": "linear", "factor": 8.0},
            },
            TOWER
            | {
                "model_type": "siglip_vision_model",
                "image_size": 28,
                "patch_size": 14,
                "vision_use_head": False,
            },
            mm_tokens_per_image=4,
            boi_token_index=925,
            eoi_token_index=926,
            image_token_index=927,
        ),
        "gemma3",
        stops="<end_of_turn>",
        warnings={LEFT_OUT},
        add_leftovers=as_gemma3,
    ),
    "gemma-4-E4B-it": Checkpoint(
        gemma4(
            AUDIO,
            hidden_size_per_layer_input=32,
            num_kv_shared_layers=2,
            attention_k_eq_v=False,
            enable_moe_block=False,
            num_experts=None,
            top_k_experts=None,
            num_global_key_value_heads=None,
        ),
        "gemma4",
        IN_LANGUAGE_MODEL,
        stops="<turn|> <|tool_response>",
        warnings={LEFT_OUT},
        add_leftovers=add_keys_of_sharing_layers,
    ),
    "gemma-4-26B-A4B-it": Checkpoint(
        gemma4(
            None,
            hidden_size_per_layer_input=0,
            num_kv_shared_layers=0,
            attention_k_eq_v=True,
            enable_moe_block=True,
            num_experts=4,
            top_k_experts=2,
            moe_intermediate_size=32,
            num_global_key_value_heads=1,
            use_bidirectional_attention="vision",
        ),
        "gemma4",
        IN_LANGUAGE_MODEL,
        stops="<turn|> <|tool_response>",
        warnings={LEFT_OUT},
        stacks_experts=True,
    ),
    "gpt-oss-20b": Checkpoint(
        old(
            "GptOssForCausalLM",
            "gpt_oss",
            **ROUTED,
            **layers("sliding", "full"),
            attention_bias=True,
            head_dim=32,
            experts_per_token=2,
            initial_context_length=4096,
            rope_scaling=YARN | {"rope_type": "yarn", "truncate": False},
            rope_theta=150000,
            sliding_window=16,
            swiglu_limit=7.0,
            quantization_config={
                "quant_method": "mxfp4",
                "modules_to_not_convert": [
                    "model.layers.*.self_attn",
                    "model.layers.*.mlp.router",
                    "model.embed_tokens",
                    "lm_head",
                ],
            },
        ),
        "harmony",
        "all-linear",
        stops="<|endoftext|> <|call|>",
        warnings={DECODED, LIMIT},
        pack=pack_mxfp4,
    ),
    "GLM-4-9B-0414": Checkpoint(
        old(
            "Glm4ForCausalLM",
            "glm4",
            attention_bias=True,
            head_dim=32,
            partial_rotary_factor=0.5,
            rope_theta=1e4,
            pad_token_id=0,
        ),
        "glm",
        [*SEVEN[:4], "gate_up_proj", "down_proj"],
        stops="<|user|> <|observation|>",
    ),
    "GLM-4.5-Air": Checkpoint(
        old(
            "Glm4MoeForCausalLM",
            "glm4_moe",
            **SHARED,
            attention_bias=True,
            head_dim=32,
            partial_rotary_factor=0.5,
            n_group=1,
            topk_group=1,
            routed_scaling_factor=1.0,
            use_qk_norm=False,
            rope_scaling=None,
            rope_theta=1e6,
        ),
        "glm",
        stops="<|user|> <|observation|>",
        warnings={LEFT_OUT},
        add_leftovers=add_mtp_layer,
    ),
    "GLM-4.7-Flash": Checkpoint(
        old(
            "Glm4MoeLiteForCausalLM",
            "glm4_moe_lite",
            **SHARED,
            attention_bias=False,
            num_key_value_heads=4,
            kv_lora_rank=64,
            q_lora_rank=32,
            qk_nope_head_dim=24,
            qk_rope_head_dim=8,
            v_head_dim=32,
            n_group=1,
            topk_group=1,
            topk_method="noaux_tc",
            routed_scaling_factor=1.8,
            partial_rotary_factor=1.0,
            rope_scaling=None,
            rope_theta=10**6,
        ),
        "glm",
        ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "o_proj"],
        stops="<|user|> <|observation|>",
        warnings={LEFT_OUT},
        add_leftovers=add_mtp_layer,
    ),
    "DeepSeek-V3": Checkpoint(
        old(
            "DeepseekV3ForCausalLM",
            "deepseek_v3",
            **SHARED,
            auto_map=own_code("deepseek", "DeepseekV3"),
            attention_bias=False,
            num_key_value_heads=4,
            kv_lora_rank=64,
            q_lora_rank=32,
            qk_nope_head_dim=32,
            qk_rope_head_dim=8,
            v_head_dim=16,
            ep_size=1,
            moe_layer_freq=1,
            n_group=4,
            topk_group=2,
            topk_method="noaux_tc",
            scoring_func="sigmoid",
            routed_scaling_factor=2.5,
            rope_scaling=LEVEL,
            rope_theta=10000,
            quantization_config={
                "quant_method": "fp8",
                "fmt": "e4m3",
                "activation_scheme": "dynamic",
                "weight_block_size": [32, 32],
            },
        ),
        "deepseek",
        ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "o_proj"],
        warnings={LEFT_OUT, DECODED, "assumption"},
        add_leftovers=add_mtp_layer,
        pack=lambda name, x: pack_fp8(name, x, 32),
    ),
    "granite-3.3-8b-instruct": Checkpoint(
        old("GraniteForCausalLM", "granite", **GRANITE, mlp_bias=False, rope_theta=1e7), "granite3"
    ),
    "granite-3.1-1b-a400m-instruct": Checkpoint(
        old("GraniteMoeForCausalLM", "granitemoe", **GRANITE, **ROUTED, rope_theta=1.5e6),
        "granite3",
        SEVEN[:4],
    ),
    "granite-4.0-h-tiny": Checkpoint(
        old(
            "GraniteMoeHybridForCausalLM",
            "granitemoehybrid",
            **GRANITE,
            **ROUTED,
            **MAMBA,
            rope_theta=10000,
        ),
        "granite4",
        [*SEVEN[:4], "in_proj", "shared_mlp.input_linear", "shared_mlp.output_linear"],
    ),
    "Phi-3-mini-4k-instruct": Checkpoint(
        old(
            "Phi3ForCausalLM",
            "phi3",
            **PHI,
            auto_map=own_code("phi3", "Phi3"),
            num_key_value_heads=4,
            rope_theta=1e4,
            sliding_window=2047,
        ),
        "phi3",
        "all-linear",
        stops="<|assistant|> <|end|>",
        warnings={LIMIT},
    ),
    "phi-4": Checkpoint(
        old("Phi3ForCausalLM", "phi3", **PHI, rope_theta=2.5e5, sliding_window=None),
        "phi4",
        "all-linear",
        warnings={LIMIT},
    ),
    "SmolLM3-3B": Checkpoint(
        old(
            "SmolLM3ForCausalLM",
            "smollm3",
            **layers(*["full"] * 4),
            no_rope_layer_interval=4,
            no_rope_layers=[1, 1, 1, 0],
            attention_bias=False,
            mlp_bias=False,
            pretraining_tp=2,
            rope_scaling=None,
            rope_theta=5e6,
            sliding_window=None,
            use_sliding_window=False,
            tie_word_embeddings=True,
            pad_token_id=0,
        ),
        "smollm3",
    ),
    "OLMo-2-1124-7B-Instruct": Checkpoint(
        old(
            "Olmo2ForCausalLM",
            "olmo2",
            attention_bias=False,
            num_key_value_heads=4,
            rope_scaling=None,
            rope_theta=500000,
        ),
        "olmo2",
    ),
    "gpt2": Checkpoint(
        {
            "architectures": ["GPT2LMHeadModel"],
            "model_type": "gpt2",
            "activation_function": "gelu_new",
            "layer_norm_epsilon": 1e-5,
            "n_ctx": 1024,
            "n_positions": 1024,
            "n_embd": 64,
            "n_head": 4,
            "n_layer": 2,
            "vocab_size": 928,
        },
        "gpt2",
        ["c_attn"],
        add_leftovers=as_gpt2,
    ),
    "pythia-160m": Checkpoint(
        {name: size for name, size in SIZES.items() if name != "num_key_value_heads"}
        | {
            "architectures": ["GPTNeoXForCausalLM"],
            "model_type": "gpt_neox",
            "hidden_act": "gelu",
            "layer_norm_eps": 1e-5,
            "rotary_emb_base": 10000,
            "rotary_pct": 0.25,
            "use_parallel_residual": True,
            "tie_word_embeddings": False,
            "torch_dtype": "float16",
        },
        "pythia",
        ["query_key_value"],
        add_leftovers=as_pythia,
    ),
}


def save_shards(folder, tensors):
    names = sorted(tensors)
    places = {
        name: f"model-0000{1 + 2 * i // len(names)}-of-00002.safetensors"
        for i, name in enumerate(names)
    }
    for shard in set(places.values()):
        save_file(
            {name: tensors[name] for name in names if places[name] == shard},
            folder / shard,
            {"format": "pt"},
        )
    (folder / "model.safetensors.index.json").write_text(
        json.dumps({"metadata": {}, "weight_map": places})
    )


def publish(folder, checkpoint):
    """Writes the folder. Gives its tokenizer, and the model that transformers loads, in f32."""

    def write_config(settings):
        (folder / "config.json").write_text(json.dumps(settings))

    folder.mkdir()
    TOKENIZERS[checkpoint.tokenizer](folder)
    settings = {"bos_token_id": None, "eos_token_id": None} | checkpoint.config
    write_config(
        plain := {key: value for key, value in settings.items() if key != "quantization_config"}
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    model_class = getattr(transformers, settings["architectures"][0])
    torch.manual_seed(0)
    model = model_class(model_class.config_class.from_pretrained(folder)).float()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    sharpen(model)
    model.to(checkpoint.dtype).save_pretrained(
        folder, save_original_format=not checkpoint.stacks_experts
    )

    tensors, packed = load_file(folder / "model.safetensors"), {}
    (folder / "model.safetensors").unlink()
    checkpoint.add_leftovers(tensors)
    for name, x in tensors.items():
        parts, tensors[name] = (checkpoint.pack and checkpoint.pack(name, x)) or ({name: x}, x)
        packed |= parts
    write_config(plain)
    save_shards(folder, tensors)
    model = model_class.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")

    write_config(settings)
    save_shards(folder, packed)
    stops = [tokenizer.eos_token_id, *tokenizer.convert_tokens_to_ids(checkpoint.stops.split())]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stops}))
    return tokenizer, model
