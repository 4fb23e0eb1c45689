/* Phi-3 and Phi-4: a Llama with one matrix for queries, keys and values, and one for gate and up.
 */
#include "arch/models/parts.h"

static const qd_tensor_spec layer[] = {
    ATTENTION_NORM,
    {MATRIX(QD_FUSED_VALUE, "self_attn.qkv_proj", "attn_qkv", QD_QKV_WIDTH, QD_WIDTH),
     .norm = QD_ATTENTION_NORM},
    {MATRIX(QD_ATTENTION_OUTPUT, "self_attn.o_proj", "attn_output", QD_WIDTH, QD_Q_WIDTH)},
    FFN_NORM,
    FUSED_FEED_FORWARD,
    {0},
};
static const qd_tensor_table tensors = TABLE(layer);

const qd_arch qd_phi3 = {
    .model_type = "phi3",
    .class_stem = "Phi3",
    .tensors = &tensors,
    .window = QD_WINDOW_ALWAYS,
    .default_context = 4096,
    .defaults = JSON("rms_norm_eps" : 1e-05, "sliding_window"
                     : null),
    .known_settings = "@(partial_rotary_factor|longrope)",
    .gguf = {.name = "phi3", .rope_order = QD_ROPE_HALVES, .derives_head_width = true},
};
