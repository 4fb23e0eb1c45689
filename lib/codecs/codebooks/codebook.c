#include "codecs/codebooks/codebook.h"

#include <pthread.h>

enum { MAX_WORD = 0xaaaa /* eight digits of 2 */ };

static uint16_t indices[QD_CODEBOOK_COUNT][MAX_WORD + 1];

#define BOOK(id, words) [id] = {words, QD_COUNT(words), indices[id]}
static const qd_codebook books[QD_CODEBOOK_COUNT] = {
    BOOK(QD_IQ1_BOOK, qd_iq1_s_words),       BOOK(QD_IQ2_XXS_BOOK, qd_iq2_xxs_words),
    BOOK(QD_IQ2_XS_BOOK, qd_iq2_xs_words),   BOOK(QD_IQ2_S_BOOK, qd_iq2_s_words),
    BOOK(QD_IQ3_XXS_BOOK, qd_iq3_xxs_words), BOOK(QD_IQ3_S_BOOK, qd_iq3_s_words),
};

static void list_indices(void) {
    for (size_t id = 0; id < QD_CODEBOOK_COUNT; id++)
        for (size_t index = 0; index < books[id].count; index++)
            indices[id][books[id].words[index]] = (uint16_t)index;
}

const qd_codebook *qd_codebook_of(qd_codebook_id id) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, list_indices);
    return &books[id];
}
