/* A tokenizer as GGUF holds it, and the readers that fill it. */
#ifndef QD_CONVERT_VOCABULARY_H
#define QD_CONVERT_VOCABULARY_H

#include "convert/model.h"

enum {
    QD_MAX_TOKENIZER_BYTES = 32 << 20, /* twice Llama 3's */
    QD_MAX_TREE_BYTES = 8 << 20,       /* of JSON that is parsed whole: some 40,000 added tokens */
};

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
    const char *pre;  /* llama.cpp's name for the pre-tokenizer; NULL for SentencePiece's way */
    bool adds_space;  /* SentencePiece's way, before the text */
    json_t *rest;     /* tokenizer.json without its vocabulary and merges, or NULL */
    json_t *settings; /* tokenizer_config.json, or NULL */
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
void qd_vocabulary_put(const qd_vocabulary *v, qd_metadata *h);
void qd_vocabulary_free(qd_vocabulary *v);

/* The whole file and a NUL, which the caller frees. */
char *qd_read_tokenizer_file(const qd_file *file, qd_error *error);
bool qd_read_tokenizer_json(qd_vocabulary *v, const qd_file *file, qd_error *error);
bool qd_read_sentencepiece(qd_vocabulary *v, const qd_file *file, qd_error *error);
/* Sets `pre` and `adds_space` by the steps of tokenizer.json. */
bool qd_recognise_pipeline(qd_vocabulary *v, qd_error *error);
/* Special tokens, which of them are added to a text, and chat templates. */
bool qd_put_specials(qd_model *model, const qd_vocabulary *v, qd_error *error);

#endif
