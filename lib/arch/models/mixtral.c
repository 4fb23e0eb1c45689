/* Mixtral: a Mistral with experts. llama.cpp runs it as a Llama. */
#include "arch/models/parts.h"

static const qd_tensor_spec layer[] = {
    ATTENTION_NORM,
    ATTENTION(QD_ATTENTION_NORM),
    FFN_NORM,
    ROUTER("block_sparse_moe.gate"),
    EXPERTS_IN("block_sparse_moe.experts", "w1", "w3", "w2", "ffn_up", QD_FFN_NORM),
    {0},
};
static const qd_tensor_table tensors = TABLE(layer);

const qd_arch qd_mixtral = {
    .model_type = "mixtral",
    .class_stem = "Mixtral",
    .tensors = &tensors,
    .window = QD_WINDOW_ALWAYS,
    .default_context = 131072,
    .size_names = {EXPERT_SIZES("num_local_experts")},
    .defaults = JSON("rope_theta" : 1000000.0, "rms_norm_eps" : 1e-05, "sliding_window"
                     : null, "num_experts_per_tok" : 2, "num_key_value_heads" : 8),
    .gguf = {.name = "llama",
             .rope_order = QD_ROPE_NEIGHBOURS,
             .takes_rope_divisors = true,
             .has_llama_keys = true,
             .has_head_width_keys = true},
};
