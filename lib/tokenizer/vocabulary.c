#include "tokenizer/vocabulary.h"

#include <assert.h>
#include <stdio.h>

#define PADDING_SCORE (-10000.0F)

bool qd_vocabulary_init(qd_vocabulary *v, size_t count, qd_error *error) {
    assert(count <= INT32_MAX);
    *v = (qd_vocabulary){.tokens = qd_allocate(count, sizeof(qd_token), error), .count = count};
    return v->tokens != NULL;
}

void qd_vocabulary_free(qd_vocabulary *v) {
    free(v->tokens);
    free(v->text.items);
    free(v->merges.items);
    free(v->sorted.items);
    *v = (qd_vocabulary){0};
}

static bool append(qd_list *strings, const char *text, size_t length, qd_error *error) {
    char *copy = qd_list_extend(strings, length + 1, 1, error);
    return copy && memcpy(copy, text, length);
}

bool qd_token_set(qd_vocabulary *v, uint64_t id, const char *text, size_t length,
                  qd_token_type type, float score, qd_error *error) {
    if (id >= v->count)
        return qd_fail(error, QD_DIMENSION_MISMATCH,
                       "it has a token %" PRIu64 ", but the model has a `vocab_size` of %zu", id,
                       v->count);
    v->is_sorted = v->is_sorted && v->tokens[id].type != QD_TOKEN_ABSENT &&
                   strlen(qd_token_text(v, id)) == length &&
                   !memcmp(qd_token_text(v, id), text, length);
    v->tokens[id] = (qd_token){.at = v->text.count, .score = score, .type = type};
    return append(&v->text, text, length, error);
}

bool qd_merge_add(qd_vocabulary *v, const char *merge, size_t length, qd_error *error) {
    assert(memchr(merge, ' ', length) && !memchr(merge, '\0', length));
    v->merge_count++;
    return append(&v->merges, merge, length, error);
}

/* Most comparisons end within the first eight bytes, so those are kept at hand, as a number. */
typedef struct sort_key {
    uint64_t start;
    const char *text;
    uint32_t id;
} sort_key;

static sort_key key_of(const qd_vocabulary *v, uint32_t id) {
    sort_key key = {.text = qd_token_text(v, id), .id = id};
    for (size_t i = 0; i < sizeof key.start && key.text[i]; i++)
        key.start |= (uint64_t)(uint8_t)key.text[i] << 8 * (sizeof key.start - 1 - i);
    return key;
}

static int by_text(const void *left, const void *right) {
    const sort_key *a = left, *b = right;
    return a->start != b->start ? (a->start > b->start) - (a->start < b->start)
                                : strcmp(a->text, b->text);
}

bool qd_vocabulary_sort(qd_vocabulary *v, qd_error *error) {
    if (v->is_sorted)
        return true;
    v->sorted.count = 0;
    uint32_t *ids = qd_list_extend(&v->sorted, v->count, sizeof *ids, error);
    sort_key *keys = ids ? qd_allocate(v->count, sizeof *keys, error) : NULL;
    if (!keys)
        return false;
    v->sorted.count = 0;
    for (uint32_t id = 0; id < v->count; id++)
        if (v->tokens[id].type != QD_TOKEN_ABSENT)
            keys[v->sorted.count++] = key_of(v, id);
    qsort(keys, v->sorted.count, sizeof *keys, by_text);
    bool ok = true;
    for (size_t i = 0; ok && i < v->sorted.count; i++) {
        ids[i] = keys[i].id;
        ok = i == 0 || by_text(&keys[i - 1], &keys[i]) != 0 ||
             qd_fail(error, QD_MALFORMED_FILE, "the tokenizer has the token '%.100s' twice",
                     keys[i].text);
    }
    free(keys);
    return v->is_sorted = ok;
}

bool qd_vocabulary_close(qd_vocabulary *v, qd_error *error) {
    for (uint32_t id = 0; id < v->count; id++) {
        char text[16];
        if (v->tokens[id].type == QD_TOKEN_ABSENT &&
            !qd_token_set(v, id, text, (size_t)snprintf(text, sizeof text, "[PAD%" PRIu32 "]", id),
                          QD_TOKEN_UNUSED, PADDING_SCORE, error))
            return false;
    }
    return qd_vocabulary_sort(v, error);
}

/* Finds the token that is `length` bytes without a NUL, and then the string `tail`. */
static int64_t find_sum(const qd_vocabulary *v, const char *head, size_t length, const char *tail) {
    const uint32_t *ids = v->sorted.items;
    for (size_t low = 0, high = v->sorted.count; low < high;) {
        size_t middle = (low + high) / 2;
        const char *token = qd_token_text(v, ids[middle]);
        int order = strncmp(head, token, length);
        order = order ? order : strcmp(tail, token + length);
        if (order == 0)
            return ids[middle];
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return -1;
}

int64_t qd_token_find_bytes(const qd_vocabulary *v, const char *text, size_t length) {
    return memchr(text, '\0', length) ? -1 : find_sum(v, text, length, "");
}

int64_t qd_token_find(const qd_vocabulary *v, const char *text) {
    return text ? find_sum(v, "", 0, text) : -1;
}

/* SentencePiece allows a piece 512 characters. */
size_t qd_mergeable_bytes(const qd_vocabulary *v, size_t id) {
    enum { MAX_PIECE_BYTES = 4 * 512 };
    size_t length = v->tokens[id].type == QD_TOKEN_NORMAL ? strlen(qd_token_text(v, id)) : 0;
    return length <= MAX_PIECE_BYTES ? length : 0;
}

qd_merge qd_merge_at(const qd_vocabulary *v, size_t id, size_t cut) {
    const char *text = qd_token_text(v, id);
    qd_merge merge = {.left = find_sum(v, text, cut, ""), .joined = (int64_t)id};
    merge.right = merge.left < 0 ? -1 : qd_token_find(v, text + cut);
    return merge;
}

qd_merge qd_merge_next(const qd_vocabulary *v, size_t *at) {
    assert(*at < v->merges.count);
    const char *left = (const char *)v->merges.items + *at;
    size_t length = strcspn(left, " ");
    const char *right = left + length + 1;
    *at += strlen(left) + 1;
    return (qd_merge){.left = find_sum(v, left, length, ""),
                      .right = qd_token_find(v, right),
                      .joined = find_sum(v, left, length, right)};
}
