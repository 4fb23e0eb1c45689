/* Qwen3 with experts. */
#include "arch/models/parts.h"

static const qd_tensor_spec layer[] = {
    ATTENTION_NORM,
    ATTENTION(QD_ATTENTION_NORM),
    HEAD_NORMS(QD_HEAD_WIDTH, QD_HEAD_WIDTH),
    FFN_NORM,
    QWEN_EXPERTS,
    {0},
};
static const qd_tensor_table tensors = TABLE(layer);

const qd_arch qd_qwen3_moe = {
    .model_type = "qwen3_moe",
    .class_stem = "Qwen3Moe",
    .tensors = &tensors,
    .features = QD_HEAD_NORMS,
    .window = QD_WINDOW_IF_ENABLED,
    .default_context = 32768,
    .size_names = {EXPERT_SIZES("num_experts"), [QD_EXPERT_WIDTH] = "moe_intermediate_size"},
    .defaults = JSON("norm_topk_prob"
                     : false, "num_experts_per_tok" : 8, "num_key_value_heads" : 4,
                       "max_window_layers" : 0),
    .fixed = JSON("norm_topk_prob"
                  : true, "decoder_sparse_step" : 1, "mlp_only_layers"
                  : []),
    .gguf = {.name = "qwen3moe", .rope_order = QD_ROPE_HALVES},
};
