/* Tokens by id and by text, and the merges that make them. */
#ifndef QD_TOKENIZER_VOCABULARY_H
#define QD_TOKENIZER_VOCABULARY_H

#include "core/base.h"

#define QD_SPACE_MARK "\u2581" /* what SentencePiece writes for a space */

/* GGUF numbers them as SentencePiece does. */
typedef enum qd_token_type {
    QD_TOKEN_ABSENT,
    QD_TOKEN_NORMAL,
    QD_TOKEN_UNKNOWN,
    QD_TOKEN_CONTROL,
    QD_TOKEN_USER_DEFINED,
    QD_TOKEN_UNUSED,
    QD_TOKEN_BYTE,
} qd_token_type;

static inline qd_token_type qd_token_type_of(double number) {
    return number >= QD_TOKEN_NORMAL && number <= QD_TOKEN_BYTE ? (qd_token_type)number
                                                                : QD_TOKEN_NORMAL;
}

typedef struct qd_token {
    size_t at; /* in the vocabulary's `text` */
    float score;
    qd_token_type type;
} qd_token;

typedef struct qd_vocabulary {
    qd_token *tokens; /* one for each row of the embeddings */
    size_t count;
    qd_list text, merges; /* strings, each ended by a NUL; a merge is "left right" */
    size_t merge_count;
    qd_list sorted; /* uint32_t ids in the order of their text */
    bool is_sorted; /* no token's text has changed since */
} qd_vocabulary;

/* Every token starts as absent. */
bool qd_vocabulary_init(qd_vocabulary *v, size_t count, qd_error *error);
void qd_vocabulary_free(qd_vocabulary *v);

/* The text moves when any token is set. */
static inline const char *qd_token_text(const qd_vocabulary *v, size_t id) {
    return (const char *)v->text.items + v->tokens[id].at;
}

bool qd_token_set(qd_vocabulary *v, uint64_t id, const char *text, size_t length,
                  qd_token_type type, float score, qd_error *error);
/* `merge` holds a space between its two tokens, and no NUL. */
bool qd_merge_add(qd_vocabulary *v, const char *merge, size_t length, qd_error *error);

/* Checks that no token is there twice, and readies the functions that find one. */
bool qd_vocabulary_sort(qd_vocabulary *v, qd_error *error);
/* Gives each absent token a text such as "[PAD7]", and sorts. */
bool qd_vocabulary_close(qd_vocabulary *v, qd_error *error);

/* These give -1 if there is no such token. */
int64_t qd_token_find_bytes(const qd_vocabulary *v, const char *text, size_t length);
/* `text` may be NULL. */
int64_t qd_token_find(const qd_vocabulary *v, const char *text);

/* The ids of a merge's two tokens and of their sum, each -1 if the vocabulary lacks it. */
typedef struct qd_merge {
    int64_t left, right, joined;
} qd_merge;

/* The merge that joins a token from its first `cut` bytes and the rest. */
qd_merge qd_merge_at(const qd_vocabulary *v, size_t id, size_t cut);
/* How many bytes of a token may be cut so; 0 for one that no merge makes. */
size_t qd_mergeable_bytes(const qd_vocabulary *v, size_t id);

/* Gives the merges in turn, as many as `merge_count`. `*at` must start at 0. */
qd_merge qd_merge_next(const qd_vocabulary *v, size_t *at);

#endif
