/* gpt-oss: experts with biases, and attention with sinks, in every other layer within a window. */
#include "arch/models/parts.h"

// clang-format off
#define EXPERT(what, hub, half, gguf, outputs, inputs, order) \
    {STACK(what, "mlp.experts." hub half, gguf "_exps.weight", QD_EXPERTS, outputs, inputs), .form = (order), \
     .norm = (inputs) == QD_WIDTH ? QD_FFN_NORM : 0}, \
    {STACK(what, "mlp.experts." hub "_bias" half, gguf "_exps.bias", QD_EXPERTS, outputs, QD_NO_SIZE), \
     .form = (order), .is_bias = true}
// clang-format on

static const qd_tensor_spec layer[] = {
    ATTENTION_NORM,
    ATTENTION(QD_ATTENTION_NORM),
    QKV_BIASES,
    OUTPUT_BIAS,
    {VECTOR(QD_SINKS, "self_attn.sinks", "attn_sinks.weight", QD_HEADS)},
    MISNAMED_FFN_NORM,
    ROUTER("mlp.router"),
    {BIAS(QD_ROUTER, "mlp.router", "ffn_gate_inp", QD_EXPERTS, 0)},
    EXPERT(QD_EXPERT_GATE, "gate_up_proj", "[0]", "ffn_gate", QD_EXPERT_WIDTH, QD_WIDTH,
           QD_ALTERNATING),
    EXPERT(QD_EXPERT_UP, "gate_up_proj", "[1]", "ffn_up", QD_EXPERT_WIDTH, QD_WIDTH,
           QD_ALTERNATING),
    EXPERT(QD_EXPERT_DOWN, "down_proj", "", "ffn_down", QD_WIDTH, QD_EXPERT_WIDTH, QD_TRANSPOSED),
    {0},
};
static const qd_tensor_table tensors = TABLE(layer);

const qd_arch qd_gpt_oss = {
    .model_type = "gpt_oss",
    .class_stem = "GptOss",
    .tensors = &tensors,
    .is_for_gguf = true,
    .activation = QD_CLAMPED_SILU,
    .features = QD_QKV_BIASES | QD_ATTENTION_OUTPUT_BIAS,
    .window = QD_WINDOW_ALWAYS,
    .global_period = 2,
    .default_context = 131072,
    .default_head_width = 64,
    .known_settings = "truncate",
    .size_names = {EXPERT_SIZES("num_local_experts"), [QD_EXPERT_WIDTH] = "intermediate_size"},
    .defaults = JSON("rms_norm_eps" : 1e-05, "sliding_window" : 128, "rope_theta" : 150000.0,
                     "num_experts_per_tok" : 4, "rope_parameters"
                     : {
                         "rope_type" : "yarn",
                         "factor" : 32.0,
                         "truncate" : false,
                         "original_max_position_embeddings" : 4096
                     }),
    .fixed = JSON("swiglu_limit" : 7, "swiglu_alpha" : 1.702),
    .gguf = {.name = "gpt-oss",
             .ties = QD_NEVER_TIES,
             .has_head_width_keys = true,
             .has_window_key = true},
};
