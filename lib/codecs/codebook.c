#include "codecs/codebook.h"

#include <pthread.h>

/* Sharing a pair takes a store, so it pays only from this many rows on. */
enum { MIN_SHARERS = 4 };

/* A bit for each upper half. */
typedef struct row_set {
    uint64_t bits[2];
} row_set;

static bool has(row_set set, size_t row) { return set.bits[row / 64] >> row % 64 & 1; }

static row_set both(row_set a, row_set b) {
    return (row_set){{a.bits[0] & b.bits[0], a.bits[1] & b.bits[1]}};
}

static row_set without(row_set a, row_set b) {
    return (row_set){{a.bits[0] & ~b.bits[0], a.bits[1] & ~b.bits[1]}};
}

static int size_of(row_set set) {
    return __builtin_popcountll(set.bits[0]) + __builtin_popcountll(set.bits[1]);
}

static size_t key_of(uint16_t word, size_t width) {
    size_t key = 0, bits = qd_digit_bits(width);
    for (size_t i = width; i-- > 0;)
        key = key * qd_level_count(width) + ((size_t)word >> i * bits & ((1u << bits) - 1));
    return key;
}

/* Makes a new term of the two that most rows have, as in Paar's method for circuits. */
static bool share_a_pair(qd_codebook *book, row_set *users, size_t terms) {
    size_t first = 0, second = 0;
    int most = MIN_SHARERS - 1;
    for (size_t a = 0; a < terms; a++) {
        for (size_t b = size_of(users[a]) > most ? a + 1 : terms; b < terms; b++) {
            int sharers = size_of(both(users[a], users[b]));
            if (sharers > most)
                most = sharers, first = a, second = b;
        }
    }
    if (first == second)
        return false;
    users[terms] = both(users[first], users[second]);
    users[first] = without(users[first], users[terms]);
    users[second] = without(users[second], users[terms]);
    book->pairs[book->pair_count][0] = (uint16_t)(first * QD_TERM_STEP);
    book->pairs[book->pair_count++][1] = (uint16_t)(second * QD_TERM_STEP);
    return true;
}

static void list_rows(qd_codebook *book, const row_set *users, size_t terms) {
    size_t forms = qd_form_count(book->width), end = 0;
    for (size_t row = 0; row < forms * forms; row++) {
        size_t start = end;
        for (size_t term = 0; term < terms; term++)
            if (has(users[term], row))
                book->members[end++] = (uint16_t)(term * QD_TERM_STEP);
        if (end % 2)
            book->members[end++] = book->members[start];
        if (end > start)
            book->rows[book->row_count++] =
                (qd_codebook_row){(uint8_t)(row % forms), (uint8_t)(row / forms), (uint16_t)end};
    }
}

static void prepare(qd_codebook *book, const uint16_t *words, size_t count, size_t width) {
    row_set users[QD_MAX_TERMS] = {0};
    size_t halves = qd_form_count(width) * qd_form_count(width), terms = halves;
    book->words = words;
    book->count = count;
    book->width = width;
    for (size_t index = 0; index < count; index++) {
        size_t key = key_of(words[index], width), row = key / halves;
        book->index_of[key] = (uint16_t)index;
        users[key % halves].bits[row / 64] |= UINT64_C(1) << row % 64;
    }
    while (terms < QD_MAX_TERMS && share_a_pair(book, users, terms))
        terms++;
    list_rows(book, users, terms);
}

static qd_codebook books[QD_CODEBOOK_COUNT];

static void prepare_all(void) {
#define PREPARE(id, words, width) prepare(&books[id], words, QD_COUNT(words), width)
    PREPARE(QD_IQ1_BOOK, qd_iq1_s_words, 8);
    PREPARE(QD_IQ2_XXS_BOOK, qd_iq2_xxs_words, 8);
    PREPARE(QD_IQ2_XS_BOOK, qd_iq2_xs_words, 8);
    PREPARE(QD_IQ2_S_BOOK, qd_iq2_s_words, 8);
    PREPARE(QD_IQ3_XXS_BOOK, qd_iq3_xxs_words, 4);
    PREPARE(QD_IQ3_S_BOOK, qd_iq3_s_words, 4);
}

const qd_codebook *qd_codebook_of(qd_codebook_id id) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_all);
    return &books[id];
}
