/* gpt-oss is published with its experts in MXFP4, as two tensors of bytes for each stack. */
#ifndef QD_ARCH_FOLDER_MXFP4_EXPERTS_H
#define QD_ARCH_FOLDER_MXFP4_EXPERTS_H

#include "formats/checkpoint.h"

enum { QD_MXFP4_VALUES = 32 }; /* in a block */

bool qd_has_mxfp4_experts(const json_t *config);

/* Returns the folder with one tensor in ggml's MXFP4 for each such pair, as [experts, outputs,
 * inputs]. That lies in the arena, unless it is the given one. */
const qd_checkpoint *qd_join_mxfp4_experts(const qd_checkpoint *folder, qd_arena *arena,
                                           qd_error *error);

/* Whether it is one of those, whose values are the model's own: in such a folder, or in GGUF. */
bool qd_is_trained_quantized(const qd_checkpoint *checkpoint, const qd_tensor *tensor);

#endif
