/* gpt-oss: experts with biases, and attention with sinks, in every other layer within a window. */
#include "arch/models/parts.h"

// clang-format off
#define STACKS(what, hub, half, gguf, outputs, inputs, order, except, weight, bias) \
    {EXPERT(what, "mlp.experts." hub half, weight, gguf "_exps.weight", outputs, inputs), .form = (order), \
     .norm = (inputs) == QD_WIDTH ? QD_FFN_NORM : 0, .unless = (except)}, \
    {EXPERT(what, "mlp.experts." hub "_bias" half, bias, gguf "_exps.bias", outputs, 0), .form = (order), \
     .is_bias = true, .unless = (except)}
#define WHOLE(what, hub, gguf, outputs, inputs, order) \
    STACKS(what, hub, "", gguf, outputs, inputs, order, 0, "mlp.experts.*." hub ".weight", "mlp.experts.*." hub ".bias")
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
    STACKS(QD_EXPERT_GATE, "gate_up_proj", "[0]", "ffn_gate", QD_EXPERT_WIDTH, QD_WIDTH,
           QD_ALTERNATING, QD_JOINED_EXPERTS, NULL, NULL),
    WHOLE(QD_EXPERT_UP, "gate_up_proj", "ffn_up", QD_EXPERT_UP_WIDTH, QD_WIDTH, QD_ALTERNATING),
    WHOLE(QD_EXPERT_DOWN, "down_proj", "ffn_down", QD_WIDTH, QD_EXPERT_WIDTH, QD_TRANSPOSED),
    {0},
};
static const qd_tensor_table tensors = TABLE(layer);

const qd_arch qd_gpt_oss = {
    .model_type = "gpt_oss",
    .class_stem = "GptOss",
    .tensors = &tensors,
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
