/* The nearest word of a codebook, in each lane. codebook.h gives the method. */
#ifndef QD_CODECS_CODEBOOK_SEARCH_H
#define QD_CODECS_CODEBOOK_SEARCH_H

#include "codecs/codebook.h"
#include "codecs/kernels.h"

typedef struct qd_word {
    vi index, digits;
} qd_word;

/* For the book's `width` values, in the units of `levels`, which rise. They may be anything but
 * NaN. The word with the least weighted squared error wins. Errors are told apart to about a
 * thousandth of that which missing every value by one level would make. */
qd_word ISA(qd_nearest_word)(const qd_codebook *book, const float *levels, const vf *values,
                             const vf *weights);

/* Each lane's entry of a table. */
QD_INLINE vi qd_gather_u16(const uint16_t *table, vi index) {
    uint32_t each[LANES];
    vi_store(each, index);
    KEEP_IN_MEMORY(each);
    QD_UNROLL
    for (size_t lane = 0; lane < LANES; lane++)
        each[lane] = table[each[lane]];
    return vi_load(each);
}

#endif
