/* Qwen1.5, Qwen2 and Qwen2.5: a Llama whose queries, keys and values have biases. */
#include "arch/models/parts.h"

const qd_arch qd_qwen2 = {
    .model_type = "qwen2",
    .class_stem = "Qwen2",
    .tensors = &qd_llama_tensors,
    .features = QD_QKV_BIASES,
    .window = QD_WINDOW_IF_ENABLED,
    .default_context = 32768,
    .gguf = {.name = "qwen2", .rope_order = QD_ROPE_HALVES, .derives_head_width = true},
};
