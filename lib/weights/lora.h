/* One matrix with its LoRA merged, as PEFT's merge_and_unload() computes it:
 *
 *     W' = W + scale * B A           W [outputs, inputs], B [outputs, rank], A [rank, inputs]
 *     DoRA: each output's row of W' is then stretched to the length that `magnitudes` gives. */
#ifndef QD_WEIGHTS_LORA_H
#define QD_WEIGHTS_LORA_H

#include "tensor/computed.h"

typedef struct qd_lora {
    const qd_tensor *a, *b, *magnitudes; /* the last is NULL without DoRA */
    float scale;
    bool transposed; /* W is [inputs, outputs], as in an embedding or a Conv1D */
} qd_lora;

/* Each changes a plain tensor of floats, which keeps its dtype. The shapes must fit. */
bool qd_merge_lora(qd_shelf *shelf, const qd_lora *lora, qd_tensor *matrix, qd_error *error);
/* bias + scale * more */
bool qd_merge_lora_bias(qd_shelf *shelf, const qd_tensor *more, float scale, qd_tensor *bias,
                        qd_error *error);

#endif
