"""The class and the settings of a tiny model of each described architecture."""

from support.logits import GRANITE, YARN, make
from support.tokenizer_files import edit, pieces

EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 16}
STRETCHED = {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6}
ROPES = {
    "full_attention": STRETCHED,
    "sliding_attention": {"rope_type": "default", "rope_theta": 500},
}
LONG = {"rope_type": "longrope", "rope_theta": 1e4, "partial_rotary_factor": 0.75}
LONG |= {
    "short_factor": [1.0, 1.2, 1.4, 1.6, 1.8, 2.0],
    "long_factor": [1.5, 3.0, 4.0, 6.0, 9.0, 12.0],
}
PHI4_MINI = {"rope_parameters": LONG, "partial_rotary_factor": 0.75}
MAMBA = GRANITE | {"layer_types": ["mamba", "attention", "mamba"], "num_hidden_layers": 3}
MAMBA |= {
    "mamba_n_heads": 4,
    "mamba_d_state": 16,
    "shared_intermediate_size": 96,
    "position_embedding_type": "nope",
}
DELTA = {
    "num_hidden_layers": 4,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
}
DELTA |= {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
SHARED = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SHARED |= {"shared_expert_intermediate_size": 64}
GEMMA4 = {"num_hidden_layers": 5, "head_dim": 16, "global_head_dim": 32, "sliding_window": 16}
GEMMA4 |= {
    "layer_types": [f"{x}_attention" for x in ("sliding", "sliding", "full", "sliding", "full")]
}
GEMMA4 |= {"hidden_size_per_layer_input": 0, "final_logit_softcapping": 3.0}
LEVEL = YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}
GROUPS = {"n_routed_experts": 9, "n_group": 3, "topk_group": 2, "num_experts_per_tok": 3}
GROUPS |= {
    "moe_intermediate_size": 32,
    "n_shared_experts": 2,
    "routed_scaling_factor": 2.5,
    "first_k_dense_replace": 1,
}
LATENT = GROUPS | {
    "kv_lora_rank": 64,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 32,
    "v_head_dim": 16,
    "num_key_value_heads": 4,
}
# By `model_type`, and then what sets the case apart.
TINY = {
    "llama": ("Llama", {}),
    "mistral": ("Mistral", {"sliding_window": None}),
    "qwen2": ("Qwen2", {}),
    "qwen3": ("Qwen3", {"head_dim": 32}),
    "granite": ("Granite", GRANITE),
    "qwen3_moe": (
        "Qwen3Moe",
        {"num_experts": 5, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
        | {"norm_topk_prob": True, "head_dim": 32},
    ),
    "mixtral": ("Mixtral", EXPERTS),
    "granitemoe": ("GraniteMoe", GRANITE | EXPERTS),
    "granitemoehybrid": (
        "GraniteMoeHybrid",
        GRANITE
        | {"num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 96}
        | {"layer_types": ["attention"] * 2, "position_embedding_type": "rope", "mamba_n_heads": 2},
    ),
    "gemma2": ("Gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3_text": ("Gemma3Text", GEMMA | {"num_hidden_layers": 7, "rope_parameters": ROPES}),
    "smollm3": ("SmolLM3", {"num_hidden_layers": 5}),
    "olmo2": ("Olmo2", {}),
    "phi3": ("Phi3", {}),
    "phi3 within longrope's context": (
        "Phi3",
        PHI4_MINI | {"original_max_position_embeddings": 512},
    ),
    "phi3 past longrope's context": ("Phi3", PHI4_MINI | {"original_max_position_embeddings": 64}),
    "granitemoehybrid with mamba": (
        "GraniteMoeHybrid",
        MAMBA | {"num_local_experts": 0, "num_experts_per_tok": 0, "mamba_n_groups": 2},
    ),
    "granitemoehybrid with mamba and experts": (
        "GraniteMoeHybrid",
        MAMBA | EXPERTS | {"intermediate_size": 32},
    ),
    "qwen3_5_text": ("Qwen3_5Text", DELTA),
    "qwen3_5_moe_text": ("Qwen3_5MoeText", DELTA | SHARED),
    "qwen3_next": ("Qwen3Next", DELTA | SHARED),
    "gemma4_text": (
        "Gemma4Text",
        GEMMA4
        | {
            "hidden_size_per_layer_input": 32,
            "vocab_size_per_layer_input": 928,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
        },
    ),
    "gemma4_text with experts": (
        "Gemma4Text",
        GEMMA4
        | {
            "enable_moe_block": True,
            "num_experts": 4,
            "top_k_experts": 2,
            "moe_intermediate_size": 32,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
        },
    ),
    "gpt_oss": (
        "GptOss",
        EXPERTS | {"head_dim": 32, "sliding_window": 16, "rope_parameters": YARN},
    ),
    "ministral": ("Ministral", {"head_dim": 32, "sliding_window": 1024}),
    "ministral3": (
        "Ministral3",
        {
            "head_dim": 32,
            "rope_parameters": LEVEL
            | {"original_max_position_embeddings": 32, "llama_4_scaling_beta": 0.3},
        },
    ),
    "glm4": ("Glm4", {"head_dim": 32}),
    "glm4_moe": (
        "Glm4Moe",
        GROUPS
        | {
            "head_dim": 32,
            "attention_bias": True,
            "use_qk_norm": True,
            "num_nextn_predict_layers": 0,
        },
    ),
    "deepseek_v3": ("DeepseekV3", LATENT | {"q_lora_rank": 32, "rope_parameters": LEVEL}),
    "deepseek_v3 with plain queries": (
        "DeepseekV3",
        LATENT | {"q_lora_rank": None, "n_group": 1, "topk_group": 1},
    ),
    "glm4_moe_lite": (
        "Glm4MoeLite",
        LATENT | {"q_lora_rank": 32, "n_group": 1, "topk_group": 1, "v_head_dim": 40},
    ),
    "gpt2": ("GPT2", {"n_ctx": 1024, "num_key_value_heads": 4}),
    "gpt_neox": ("GPTNeoX", {"num_key_value_heads": 4}),
    "gpt_neox in sequence": ("GPTNeoX", {"num_key_value_heads": 4, "use_parallel_residual": False}),
}
IN_VOCABULARY = {"pad_token_id": None, "bos_token_id": 0}


def tiny(path, kind, **settings):
    if kind.startswith(("gemma", "phi3")):
        (path / "tokenizer.json").unlink()
        pieces(path, add_dummy_prefix="phi3" in kind)
        edit(path / "tokenizer_config.json", lambda t: t.update(tokenizer_class="LlamaTokenizer"))
    model = make(path, TINY[kind][0], IN_VOCABULARY | TINY[kind][1] | settings)
    # Only this way of attending has Gemma 2's cap.
    edit(path / "config.json", lambda config: config.update(attn_implementation="eager"))
    if kind.startswith("granitemoehybrid"):  # as IBM's files spell it, and the converter expects
        edit(
            path / "config.json",
            lambda config: config.update(layer_types=TINY[kind][1]["layer_types"]),
        )
    return model
