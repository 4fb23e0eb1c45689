/* SmolLM3: a Llama whose every fourth layer has no RoPE. */
#include "arch/models/parts.h"

const qd_arch qd_smollm3 = {
    .model_type = "smollm3",
    .class_stem = "SmolLM3",
    .tensors = &qd_llama_tensors,
    .default_context = 32768,
    .unrotated_period = 4,
    .ties_by_default = true,
    .defaults = JSON("rope_theta" : 2000000.0, "num_key_value_heads" : 4),
    .fixed = JSON("use_sliding_window"
                  : false),
    .gguf = {.name = "smollm3", .rope_order = QD_ROPE_NEIGHBOURS, .has_llama_keys = true},
};
