/* Mistral: a Llama with no biases and a sliding window. llama.cpp runs it as a Llama. */
#include "arch/models/parts.h"

const qd_arch qd_mistral = {
    .model_type = "mistral",
    .class_stem = "Mistral",
    .tensors = &qd_llama_tensors,
    .window = QD_WINDOW_ALWAYS,
    .default_context = 131072,
    .gguf = {.name = "llama",
             .rope_order = QD_ROPE_NEIGHBOURS,
             .takes_rope_divisors = true,
             .has_llama_keys = true,
             .has_head_width_keys = true},
};
