/* gpt-oss comes with its experts in MXFP4. GGUF has that type too, in another order of bytes, so
 * they pass without loss. */
#ifndef QD_ARCH_FOLDER_MXFP4_EXPERTS_H
#define QD_ARCH_FOLDER_MXFP4_EXPERTS_H

#include "formats/checkpoint.h"

enum { QD_MXFP4_VALUES = 32 }; /* that share a scale */

bool qd_has_mxfp4_experts(const json_t *config);

typedef struct qd_mxfp4_parts {
    const qd_tensor *codes, *scales; /* two neighbouring codes to a byte; and exponents */
    uint64_t first, step;            /* the rows to take */
} qd_mxfp4_parts;

/* Makes a tensor of ggml's blocks, which are put together as they are read. */
bool qd_lazy_mxfp4(qd_arena *arena, const qd_mxfp4_parts *parts, const qd_shape *shape,
                   qd_tensor *tensor, qd_error *error);

#endif
