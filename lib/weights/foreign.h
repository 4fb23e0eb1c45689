/* Models that another tool has quantized, as their `quantization_config` says. */
#ifndef QD_WEIGHTS_FOREIGN_H
#define QD_WEIGHTS_FOREIGN_H

#include "formats/checkpoint.h"
#include "tensor/computed.h"

/* Returns the model with plain matrices, which are decoded as they are read, and with a warning. It
 * lies in the arena, and points into `given`. Any other checkpoint is returned as it is, and so
 * is gpt-oss, whose experts GGUF takes as they are. */
const qd_checkpoint *qd_decode_foreign(const qd_checkpoint *given, qd_arena *arena,
                                       qd_error *error);

/* Whether transformers holds the model's stacks as [experts, inputs, outputs]. */
bool qd_holds_transposed_experts(const json_t *config);

/* One such stack of gpt-oss as floats. What it needs goes into the arena. */
bool qd_decode_mxfp4_experts(const qd_checkpoint *model, const qd_tensor *codes,
                             const qd_tensor *scales, qd_tensor_cache *cache, qd_arena *arena,
                             qd_tensor *stack, qd_error *error);

#endif
