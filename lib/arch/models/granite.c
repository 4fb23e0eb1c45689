/* Granite 3's dense models: a Llama that scales its embeddings, scores, residuals and logits. */
#include "arch/description.h"

const qd_arch qd_granite = {
    .model_type = "granite",
    .class_stem = "Granite",
    .activation = "silu",
    .tensors = &qd_llama_tensors,
    .optional_features = QD_ALL_BIASES,
    .scalings = {[QD_SCORE_SCALE] = "attention_multiplier",
                 [QD_EMBEDDING_SCALE] = "embedding_multiplier",
                 [QD_RESIDUAL_SCALE] = "residual_multiplier",
                 [QD_LOGIT_DIVISOR] = "logits_scaling"},
    .default_context = 2048,
    .gguf = {.name = "granite",
             .rope_order = QD_ROPE_NEIGHBOURS,
             .takes_rope_divisors = true,
             .has_llama_keys = true},
};
