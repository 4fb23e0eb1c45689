/* Granite 3's dense models: a Llama that scales its embeddings, scores, residuals and logits. */
#include "arch/models/parts.h"

const qd_arch qd_granite = {
    .model_type = "granite",
    .class_stem = "Granite",
    .tensors = &qd_llama_tensors,
    .optional_features = QD_ALL_BIASES,
    .scalings = GRANITE_SCALINGS,
    .default_context = 2048,
    .gguf = {.name = "granite",
             .rope_order = QD_ROPE_NEIGHBOURS,
             .takes_rope_divisors = true,
             .has_llama_keys = true},
};
