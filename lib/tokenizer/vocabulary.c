#include "tokenizer/vocabulary.h"

#include <stdio.h>

#define PADDING_SCORE (-10000.0F)

bool qd_token_set(qd_vocabulary *v, uint64_t id, const char *text, size_t length,
                  qd_token_type type, float score, qd_error *error) {
    if (id >= v->count)
        return qd_fail(error, QD_DIMENSION_MISMATCH,
                       "it has a token %" PRIu64 ", but config.json has a `vocab_size` of %zu", id,
                       v->count);
    v->tokens[id] = (qd_token){v->text.count, score, type};
    char *copy = qd_list_extend(&v->text, length + 1, 1, error);
    return copy && memcpy(copy, text, length);
}

static int by_text(const void *a, const void *b, void *v) {
    return strcmp(qd_token_text(v, *(const uint32_t *)a), qd_token_text(v, *(const uint32_t *)b));
}

bool qd_vocabulary_close(qd_vocabulary *v, qd_error *error) {
    if (!(v->sorted = qd_allocate(v->count, sizeof *v->sorted, error)))
        return false;
    for (uint32_t id = 0; id < v->count; id++) {
        char text[16];
        v->sorted[id] = id;
        if (v->tokens[id].type == QD_TOKEN_ABSENT &&
            !qd_token_set(v, id, text, (size_t)snprintf(text, sizeof text, "[PAD%" PRIu32 "]", id),
                          QD_TOKEN_UNUSED, PADDING_SCORE, error))
            return false;
    }
    qsort_r(v->sorted, v->count, sizeof *v->sorted, by_text, v);
    for (size_t i = 1; i < v->count; i++)
        if (!by_text(&v->sorted[i - 1], &v->sorted[i], v))
            return qd_fail(error, QD_MALFORMED_FILE, "the tokenizer has the token '%.100s' twice",
                           qd_token_text(v, v->sorted[i]));
    return true;
}

int64_t qd_token_find(const qd_vocabulary *v, const char *text) {
    for (size_t low = 0, high = v->count; text && low < high;) {
        size_t middle = (low + high) / 2;
        int order = strcmp(text, qd_token_text(v, v->sorted[middle]));
        if (order == 0)
            return v->sorted[middle];
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return -1;
}

void qd_vocabulary_free(qd_vocabulary *v) {
    free(v->tokens);
    free(v->text.items);
    free(v->merges.items);
    free(v->sorted);
}
