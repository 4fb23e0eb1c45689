/* The codebooks of ggml's IQ types, and the tables for searching them.
 *
 * A word of a codebook gives a level to each of its 8 or 4 values. It is kept as digits, the first
 * in the lowest bits: eight digits of 2 bits for three levels, or four of 3 bits for eight.
 *
 * A word's error is a sum over its values, so it is the sum of the errors of its four quarters, and
 * a quarter has only 9 or 8 forms. The search first adds up every form of the lower half. The words
 * that share an upper half are a row, and a row's best word is a minimum of some of those sums,
 * which costs one instruction for each. Pairs of sums that many rows have in common are compared
 * only once. The search is exact, and compiles to code without branches. */
#ifndef QD_CODECS_CODEBOOK_H
#define QD_CODECS_CODEBOOK_H

#include "core/base.h"

extern const uint16_t qd_iq1_s_words[2048], qd_iq2_xxs_words[256], qd_iq2_xs_words[512],
    qd_iq2_s_words[1024], qd_iq3_xxs_words[256], qd_iq3_s_words[512];

typedef enum qd_codebook_id {
    QD_IQ1_BOOK,
    QD_IQ2_XXS_BOOK,
    QD_IQ2_XS_BOOK,
    QD_IQ2_S_BOOK,
    QD_IQ3_XXS_BOOK,
    QD_IQ3_S_BOOK,
    QD_CODEBOOK_COUNT
} qd_codebook_id;

typedef struct qd_codebook {
    const uint16_t *words;
    size_t count;
    const uint16_t *index_of; /* by a word's digits */
} qd_codebook;

const qd_codebook *qd_codebook_of(qd_codebook_id id);

/* A step below QD_ROW_END is a term of the row. Each of these two has a form added to it: that of
 * the row's third quarter, and that of the fourth quarter of the rows since the last such step. */
enum { QD_ROW_END = 512, QD_PART_END = 528 };

/* The terms are the forms of the lower half, and then the lesser of each of the `pairs`. */
typedef struct qd_search_plan {
    size_t width;     /* the values of a word */
    float levels[16]; /* rising */
    const uint16_t *pairs, *steps;
    size_t pair_count, step_count;
} qd_search_plan;

static inline size_t qd_level_count(size_t width) { return width == 8 ? 3 : 8; }
static inline int qd_digit_bits(size_t width) { return width == 8 ? 2 : 3; }

#endif
