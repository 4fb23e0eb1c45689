/* A block of ggml's IQ types: 256 values in vectors of eight, which take their levels from the
 * words of a codebook. The block has an f16 factor d, and each group of 16 or 32 values has a k:
 *
 *     value = d * (2 k + 1) * level
 *
 * A vector's code is the item of its first column, and the items of its other columns are zero. */
#ifndef QD_CODECS_VECTOR_BLOCK_H
#define QD_CODECS_VECTOR_BLOCK_H

#include "codecs/codebooks/codebook_search.h"
#include "codecs/common/block_format.h"

/* Where a code has the index of its second word, if words have four values, and its signs. */
enum { SECOND_WORD = 11, SIGNS = 20 };

/* What is added to IQ1's levels, or taken from them where a sign bit says so. */
#define SHIFT 0.125f

typedef enum qd_signs {
    QD_FREE_SIGNS,   /* each value has a sign bit */
    QD_EVEN_SIGNS,   /* the last value's is left out: it makes the count of minus signs even */
    QD_VECTOR_SHIFT, /* the levels have their own signs, and a vector has one for its shift */
    QD_GROUP_SHIFT,  /* the same, but the shift's sign is the j of the group */
} qd_signs;

enum { MAX_PASSES = 4 };

typedef struct qd_vector_block {
    qd_codebook_id book;
    qd_signs signs;
    size_t group_values;
    int32_t max_k;
    /* The search's first scale is this much of a group's weighted root mean square, plus this much
     * of its largest magnitude. */
    float of_rms, of_largest;
    /* Each pass tries the best scale so far times its stretch. The list ends with a 0. */
    float stretches[MAX_PASSES];
} qd_vector_block;

QD_INLINE bool qd_is_shifted(const qd_vector_block *t) { return t->signs >= QD_VECTOR_SHIFT; }

QD_INLINE const qd_search_plan *qd_plan_of(const qd_vector_block *t) {
    return ISA(qd_searchers)[t->book].plan;
}

typedef struct qd_vector {
    vi words[2], signs;
} qd_vector;

/* The nearest vector to values that are divided by their scale. With shifted levels, the caller
 * subtracts the shift. `levels` get the vector's, with their signs and without any shift. */
void ISA(qd_nearest_vector)(const qd_vector_block *, const vf *values, const vf *weights,
                            qd_vector *, vf *levels);

qd_block_encoder ISA(qd_fit_vector_block);
qd_block_encoder ISA(qd_encode_vector_block);
qd_block_decoder ISA(qd_decode_vector_block);
qd_group_reader ISA(qd_read_vector_group);
qd_scale_reader ISA(qd_vector_block_scales);
extern const qd_steps ISA(qd_vector_block_steps);

#endif
