/* Tokens by id and by text, and the merges that make them. */
#ifndef QD_TOKENIZER_VOCABULARY_H
#define QD_TOKENIZER_VOCABULARY_H

#include "core/base.h"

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
    uint32_t *sorted; /* ids in the order of their text */
} qd_vocabulary;

static inline char *qd_token_text(const qd_vocabulary *v, size_t id) {
    return (char *)v->text.items + v->tokens[id].at;
}

bool qd_token_set(qd_vocabulary *v, uint64_t id, const char *text, size_t length,
                  qd_token_type type, float score, qd_error *error);
/* Pads the gaps, checks that no token is there twice, and readies qd_token_find(). */
bool qd_vocabulary_close(qd_vocabulary *v, qd_error *error);
/* -1 if there is none, or if `text` is NULL. */
int64_t qd_token_find(const qd_vocabulary *v, const char *text);
void qd_vocabulary_free(qd_vocabulary *v);

#endif
