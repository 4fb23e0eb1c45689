/* The codebooks of ggml's IQ types, and the tables for searching them.
 *
 * A word of a codebook gives a level to each of its 8 or 4 values. It is kept as digits, the first
 * in the lowest bits: eight digits of 2 bits for three levels, or four of 3 bits for eight.
 *
 * A word's error is a sum over its values, so it is the sum of the errors of its four quarters, and
 * a quarter has only 9 or 8 forms. The search first adds up every form of the lower half. The words
 * that share an upper half are a row, and a row's best word is a minimum of some of those sums,
 * which costs one instruction for each. Pairs of sums that many rows have in common are compared
 * only once. The search is exact, and has no branch that depends on the values. */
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

enum {
    QD_MAX_WORDS = 2048,
    QD_MAX_FORMS = 9, /* of a quarter */
    QD_MAX_HALVES = QD_MAX_FORMS * QD_MAX_FORMS,
    QD_MAX_TERMS = 192, /* the lower halves, and after them the shared pairs */
    /* A word's key is the number that its digits make, in a base of the count of levels. */
    QD_KEY_BITS = 13,
    /* The tables name a term by its place in an array of vectors, in units of this many bytes. */
    QD_TERM_UNIT = 8,
    QD_TERM_STEP = 64 / QD_TERM_UNIT,
};

typedef struct qd_codebook_row {
    uint8_t third, fourth; /* the forms of its upper quarters */
    uint16_t end;          /* of its `members`, whose count is even */
} qd_codebook_row;

typedef struct qd_codebook {
    const uint16_t *words;
    size_t count, width;

    uint16_t index_of[1 << QD_KEY_BITS]; /* by key */
    size_t pair_count, row_count;
    uint16_t pairs[QD_MAX_TERMS][2]; /* each is the lesser of two earlier terms */
    qd_codebook_row rows[QD_MAX_HALVES];
    uint16_t members[QD_MAX_WORDS + QD_MAX_HALVES];
} qd_codebook;

/* The tables are made on the first call. */
const qd_codebook *qd_codebook_of(qd_codebook_id id);

static inline size_t qd_level_count(size_t width) { return width == 8 ? 3 : 8; }
static inline size_t qd_digit_bits(size_t width) { return width == 8 ? 2 : 3; }
static inline size_t qd_form_count(size_t width) { return width == 8 ? 9 : 8; }

#endif
