/* OLMo 2: norms after each block and none before, and one norm over all heads. */
#include "arch/models/parts.h"

static const qd_tensor_spec layer[] = {
    ATTENTION(0), HEAD_NORMS(QD_Q_WIDTH, QD_KV_WIDTH), FEED_FORWARD(0), POST_NORMS, {0},
};
static const qd_tensor_table tensors = TABLE(layer);

const qd_arch qd_olmo2 = {
    .model_type = "olmo2",
    .class_stem = "Olmo2",
    .tensors = &tensors,
    .features = QD_HEAD_NORMS,
    .default_context = 2048,
    .defaults = JSON("rms_norm_eps" : 1e-05),
    .gguf = {.name = "olmo2",
             .ties = QD_NEVER_TIES,
             .rope_order = QD_ROPE_HALVES,
             .derives_head_width = true},
};
