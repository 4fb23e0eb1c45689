/* Llama 1 to 3, SmolLM and SmolLM2. */
#include "arch/models/parts.h"

const qd_tensor_spec qd_llama_outer[] = {LLAMA_OUTER, {0}};

static const qd_tensor_spec layer[] = {
    ATTENTION_NORM,
    ATTENTION(QD_ATTENTION_NORM),
    QKV_BIASES,
    OUTPUT_BIAS,
    HEAD_NORMS(QD_HEAD_WIDTH, QD_HEAD_WIDTH),
    FFN_NORM,
    FEED_FORWARD(QD_FFN_NORM),
    {BIAS(QD_GATE, "mlp.gate_proj", "ffn_gate", QD_FFN_WIDTH, QD_FFN_BIASES)},
    {BIAS(QD_UP, "mlp.up_proj", "ffn_up", QD_FFN_WIDTH, QD_FFN_BIASES)},
    {BIAS(QD_DOWN, "mlp.down_proj", "ffn_down", QD_WIDTH, QD_FFN_BIASES)},
    {0},
};

const qd_tensor_table qd_llama_tensors = TABLE(layer);

const qd_arch qd_llama = {
    .model_type = "llama",
    .class_stem = "Llama",
    .tensors = &qd_llama_tensors,
    .optional_features = QD_ALL_BIASES,
    .default_context = 2048,
    .gguf = {.name = "llama",
             .rope_order = QD_ROPE_NEIGHBOURS,
             .takes_rope_divisors = true,
             .has_llama_keys = true,
             .has_head_width_keys = true},
};
