/* GLM-4.7-Flash: DeepSeek V3 with other defaults. */
#include "arch/models/parts.h"

const qd_arch qd_glm4_moe_lite = {
    .model_type = "glm4_moe_lite",
    .class_stem = "Glm4MoeLite",
    DEEPSEEK_V3,
    .default_context = 202752,
    // clang-format off
    .defaults = JSON("q_lora_rank": 768, "kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 192,
                     "v_head_dim": 256, "n_shared_experts": 1, "first_k_dense_replace": 1, "n_group": 1,
                     "topk_group": 1, "num_experts_per_tok": 4, "routed_scaling_factor": 1.8, "rms_norm_eps": 1e-05,
                     "norm_topk_prob": true, "rope_interleave": true, "scoring_func": "sigmoid"),
    // clang-format on
};
