/* Qwen3-Next: Qwen3.5 with experts, but its DeltaNet has two matrices for its inputs in place of
 * four. The rows of each lie key by key, and so do its value heads, in GGUF too. */
#include "arch/models/parts.h"

// clang-format off
static const qd_tensor_spec layer[] = {
    GATED_ATTENTION,
    {DELTA_INPUT(QD_STATE_INPUT, "in_proj_qkvz.weight", "ssm_in", QD_DELTA_WIDTH, QD_AS_IT_IS, QD_IN_FOLDER)},
    {DELTA_INPUT(QD_FUSED_VALUE, "in_proj_qkvz.weight[0]", "attn_qkv", QD_CONV_WIDTH, QD_KEY_BY_KEY, 0), .unless = QD_IN_FOLDER},
    {DELTA_INPUT(QD_STATE_GATE, "in_proj_qkvz.weight[1]", "attn_gate", QD_STATE_INNER, QD_KEY_BY_KEY, 0), .unless = QD_IN_FOLDER},
    {DELTA_INPUT(QD_STEP, "in_proj_ba.weight", "ssm_ba", QD_STATE_HEAD_PAIRS, QD_AS_IT_IS, 0)},
    DELTA_STATE(QD_AS_IT_IS, QD_AS_IT_IS),
    MISNAMED_FFN_NORM,
    QWEN_EXPERTS_AND_SHARED,
    {0},
};
static const qd_tensor_table tensors = TABLE(layer);

const qd_arch qd_qwen3_next = {
    .model_type = "qwen3_next",
    .class_stem = "Qwen3Next",
    DELTA_NET,
    .tensors = &tensors,
    .size_names = {DELTA_SIZES, QWEN_SHARED_SIZES},
    .fixed = JSON("norm_topk_prob": true, "decoder_sparse_step": 1, "mlp_only_layers": []),
    .gguf = {.name = "qwen3next", .has_head_width_keys = true},
};
// clang-format on
