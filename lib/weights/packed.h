/* A matrix as another quantizer has stored it. They all come down to
 *
 *     value = (level[code] - zero) * scale
 *
 * and differ in how the codes are packed, and in which values share a scale. */
#ifndef QD_WEIGHTS_PACKED_H
#define QD_WEIGHTS_PACKED_H

#include "tensor/computed.h"

/* Where code [row, col] lies in a stream of bits, which fills each byte from its lowest bit. */
typedef enum qd_packing {
    QD_ALONG_ROWS,    /* each row is a line, padded to whole elements of the tensor */
    QD_HIGH_FIRST,    /* all values are one line, but the first of a byte is in its upper half */
    QD_DOWN_COLUMNS,  /* each column is a line of 32-bit words, which lie one below the other */
    QD_AWQ_ALONG_ROWS /* as along rows, but each word holds columns 0, 2, 4, 6, 1, 3, 5, 7 */
} qd_packing;

typedef struct qd_codes {
    const qd_tensor *tensor; /* NULL if there are none */
    qd_packing packing;
    bool transposed; /* the packing is that of the transposed matrix */
} qd_codes;

typedef enum qd_levels { QD_UNSIGNED_LEVELS, QD_STORED_LEVELS, QD_E2M1_LEVELS, QD_TABLE } qd_levels;

typedef struct qd_packed {
    uint64_t rows, cols;
    /* The first axis of the codes counts such matrices, and so does that of the scales and zeros,
     * unless all share one. */
    bool is_stack;
    unsigned bits;
    qd_codes codes;
    qd_levels levels; /* stored levels are the tensor's own values, of one byte */
    const qd_tensor *table;

    /* There is a scale for each block, and a zero too. With a `flat_block` in place of those sizes,
     * blocks run on from one row into the next. */
    uint64_t block_rows, block_cols, flat_block;
    const qd_tensor *groups; /* optional: for each column, the column of its block */
    const qd_tensor *scales; /* bytes stand for powers of two, unless there is a `scale_table` */
    bool scales_transposed;
    const qd_tensor *divisor; /* optional: one number that all scales are divided by */
    float scale_factor;       /* unless it is 0, all scales are multiplied by it */
    qd_codes zeros; /* as wide as a code; or plain integers if the codes are stored levels */
    int zero_shift; /* is added to each, and is the zero if there are none */

    /* bitsandbytes quantizes the scales too: scale_table[scale] * outer scale + scale_offset. */
    const qd_tensor *scale_table, *outer_scales;
    uint64_t outer_block;
    float scale_offset;
} qd_packed;

/* Makes `tensor` the decoded values. It fails if the parts are not of the sizes that they must be.
 * What a stack needs goes into the arena. */
bool qd_unpack(qd_tensor_cache *cache, qd_arena *arena, const qd_packed *packed, qd_dtype dtype,
               qd_tensor *tensor, qd_error *error);

#endif
