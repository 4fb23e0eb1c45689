/* One tensor with its LoRA merged, as PEFT's merge_and_unload() computes it:
 *
 *     W' = W + scale * B A           W [outputs, inputs], B [outputs, rank], A [rank, inputs]
 *     DoRA: each output's row of W' is then stretched to the length that `magnitudes` gives.
 *
 * A convolution's kernel counts among its inputs. For a stack of E experts, A is [E, rank, inputs]
 * and B is [outputs, rank, E], each stored as a matrix. BD-LoRA stores only the blocks on the
 * diagonal of A or of B, one below the other. */
#ifndef QD_WEIGHTS_LORA_H
#define QD_WEIGHTS_LORA_H

#include "tensor/computed.h"

typedef struct qd_lora {
    const qd_tensor *a, *b, *magnitudes; /* the last is NULL without DoRA */
    float scale;
    bool transposed; /* W is [inputs, outputs], as in an embedding or a Conv1D */
    uint64_t experts, a_blocks, b_blocks; /* each is at least 1 */
} qd_lora;

/* Each changes a plain tensor of floats, which keeps its dtype. The shapes must fit. */
bool qd_merge_lora(qd_tensor_cache *cache, const qd_lora *lora, qd_tensor *weight, qd_error *error);
/* bias + scale * more */
bool qd_merge_lora_bias(qd_tensor_cache *cache, const qd_tensor *more, float scale, qd_tensor *bias,
                        qd_error *error);
/* Row i of `rows` takes the place of row places[i]. The list must outlive the tensor. */
bool qd_replace_rows(qd_tensor_cache *cache, const qd_tensor *rows, const uint32_t *places,
                     qd_tensor *matrix, qd_error *error);

#endif
