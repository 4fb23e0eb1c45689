/* Granite 3's models with experts. */
#include "arch/models/parts.h"

static const qd_tensor_spec layer[] = {
    ATTENTION_NORM, ATTENTION(QD_ATTENTION_NORM), FFN_NORM, GRANITE_EXPERTS, {0},
};
static const qd_tensor_table tensors = TABLE(layer);

const qd_arch qd_granite_moe = {
    .model_type = "granitemoe",
    .class_stem = "GraniteMoe",
    .tensors = &tensors,
    .scalings = GRANITE_SCALINGS,
    .default_context = 2048,
    .size_names = {EXPERT_SIZES("num_local_experts")},
    .defaults = JSON("num_experts_per_tok" : 2),
    .gguf = {.name = "granitemoe",
             .rope_order = QD_ROPE_NEIGHBOURS,
             .takes_rope_divisors = true,
             .has_llama_keys = true},
};
