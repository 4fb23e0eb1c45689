/* The nearest word of a codebook, in each lane. codebook.h gives the method. */
#ifndef QD_CODECS_CODEBOOK_SEARCH_H
#define QD_CODECS_CODEBOOK_SEARCH_H

#include "codecs/codebooks/codebook.h"
#include "codecs/kernels.h"

/* Returns the digits of the word with the least weighted squared error. The values are in the units
 * of the levels, and may be anything but NaN. Errors are rounded to about a two-thousandth of that
 * which missing every value by one level would make. So that every value still has a say, none
 * counts for less than a thousandth of all. */
typedef vi qd_word_search(const vf *values, const vf *weights);

typedef struct qd_searcher {
    const qd_search_plan *plan;
    qd_word_search *nearest_word;
} qd_searcher;

extern const qd_searcher ISA(qd_searchers)[QD_CODEBOOK_COUNT];

#endif
