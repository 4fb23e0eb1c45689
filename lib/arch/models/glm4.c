/* GLM-4, with norms after its blocks too; and GLM-4.5 and later, with experts as DeepSeek has them.
 * In both, RoPE turns half of each head. */
#include "arch/models/parts.h"

static const qd_tensor_spec dense_layer[] = {
    ATTENTION_NORM,
    ATTENTION(QD_ATTENTION_NORM),
    QKV_BIASES,
    {NORM(QD_ATTENTION_POST_NORM, "post_self_attn_layernorm", "post_attention_norm", QD_WIDTH)},
    FFN_NORM,
    FUSED_FEED_FORWARD,
    {NORM(QD_FFN_POST_NORM, "post_mlp_layernorm", "post_ffw_norm", QD_WIDTH)},
    {0},
};
static const qd_tensor_spec routing_layer[] = {
    ATTENTION_NORM,
    ATTENTION(QD_ATTENTION_NORM),
    QKV_BIASES,
    HEAD_NORMS(QD_HEAD_WIDTH, QD_HEAD_WIDTH),
    MISNAMED_FFN_NORM,
    DEEPSEEK_EXPERTS,
    {0},
};
static const qd_tensor_table dense = TABLE(dense_layer), routing = TABLE(routing_layer);

const qd_arch qd_glm4 = {
    .model_type = "glm4",
    .class_stem = "Glm4",
    .tensors = &dense,
    .optional_features = QD_QKV_BIASES,
    .default_context = 131072,
    .default_head_width = 128,
    .known_settings = "partial_rotary_factor",
    .defaults = JSON("partial_rotary_factor" : 0.5, "attention_bias"
                     : true, "rms_norm_eps" : 1.5625e-07, "num_key_value_heads" : 2),
    .gguf = {.name = "glm4",
             .rope_order = QD_ROPE_NEIGHBOURS,
             .keeps_rope_order = true,
             .has_head_width_keys = true},
};

const qd_arch qd_glm4_moe = {
    .model_type = "glm4_moe",
    .class_stem = "Glm4Moe",
    .tensors = &routing,
    .optional_features = QD_QKV_BIASES | QD_HEAD_NORMS,
    .default_context = 131072,
    .known_settings = "partial_rotary_factor",
    .routes_by_sigmoid = true,
    .scalings = {[QD_ROUTED_SCALE] = "routed_scaling_factor"},
    .size_names = {DEEPSEEK_SIZES},
    .defaults = JSON("partial_rotary_factor" : 0.5, "rms_norm_eps" : 1e-05,
                     "num_key_value_heads" : 8, "n_shared_experts" : 1, "first_k_dense_replace" : 1,
                     "num_experts_per_tok" : 8, "norm_topk_prob"
                     : true),
    .fixed = JSON("norm_topk_prob"
                  : true),
    .gguf = {.name = "glm4moe", .has_head_width_keys = true},
};
