/* A superblock is a block made of sub-blocks, as in ggml's K-quants. It has two f16 factors, d and
 * dmin. Each sub-block has a small integer scale k, and in some formats a minimum j:
 *
 *     value = d * k * level - dmin * j
 *
 * A block with only one sub-block has k = 1. */
#ifndef QD_CODECS_SUPERBLOCK_H
#define QD_CODECS_SUPERBLOCK_H

#include "codecs/common/block_format.h"

enum { MAX_STARTS = 20 };

/* A first guess at a sub-block's scale, from which the search starts. */
typedef struct qd_start {
    float low, high; /* with a minimum: by how many levels its extremes lie beyond the codes' */
    float level;     /* without: the level that its value of largest magnitude gets */
} qd_start;

typedef struct qd_superblock {
    size_t sub_blocks, sub_values;
    float min_level, max_level;
    bool has_codebook; /* the levels are IQ4's sixteen, and not all whole numbers in that range */
    bool has_minimum;
    int32_t min_k, max_k; /* j is from 0 to max_k */
    int32_t k_bias;       /* k + k_bias is stored; with no bias, k is in two's complement */
    /* The search tries the first `usual_starts`. Measured weights give the error more local minima,
     * so with them it tries all. Both counts are even and at least 4. */
    size_t usual_starts, start_count;
    qd_start starts[MAX_STARTS];
} qd_superblock;

#define QD_STARTS(...) .starts = {__VA_ARGS__}, .start_count = QD_COUNT(((qd_start[]){__VA_ARGS__}))

qd_block_encoder ISA(qd_fit_superblock);
qd_block_encoder ISA(qd_encode_superblock);
qd_block_decoder ISA(qd_decode_superblock);
qd_group_reader ISA(qd_read_sub_block);
qd_scale_reader ISA(qd_superblock_scales);
extern const qd_steps ISA(qd_superblock_steps);

/* The members of a qd_codec. */
#define QD_SUPERBLOCK_CODEC(block_format)                                                          \
    .encode = ISA(qd_encode_blocks), .decode = ISA(qd_decode_blocks),                              \
    .block_scales = ISA(qd_superblock_scales), .steps = &ISA(qd_superblock_steps),                 \
    .format = &(block_format)

#endif
