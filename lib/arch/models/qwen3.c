/* Qwen3 and Qwen3-Embedding: a Llama that normalizes each head's queries and keys. */
#include "arch/models/parts.h"

const qd_arch qd_qwen3 = {
    .model_type = "qwen3",
    .class_stem = "Qwen3",
    .tensors = &qd_llama_tensors,
    .features = QD_HEAD_NORMS,
    .optional_features = QD_QKV_BIASES | QD_ATTENTION_OUTPUT_BIAS,
    .window = QD_WINDOW_IF_ENABLED,
    .default_context = 32768,
    .default_head_width = 128,
    .gguf = {.name = "qwen3",
             .rope_order = QD_ROPE_HALVES,
             .lacks_output_bias = true,
             .has_head_width_keys = true},
};
