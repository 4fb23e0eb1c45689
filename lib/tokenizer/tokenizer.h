/* A model's tokenizer, whichever files it came from. */
#ifndef QD_TOKENIZER_TOKENIZER_H
#define QD_TOKENIZER_TOKENIZER_H

#include <jansson.h>

#include "tokenizer/vocabulary.h"

typedef enum qd_special {
    QD_BOS,
    QD_EOS,
    QD_UNKNOWN,
    QD_SEPARATOR,
    QD_PADDING,
    QD_MASK,
    QD_SPECIAL_COUNT
} qd_special;

typedef enum qd_flag { QD_UNSET, QD_NO, QD_YES } qd_flag;

typedef struct qd_tokenizer {
    qd_vocabulary vocabulary;
    const char *pre;      /* llama.cpp's name for the pre-tokenizer; NULL for SentencePiece's way */
    bool adds_space;      /* SentencePiece's way, before the text */
    qd_flag prefix_space; /* tokenizer_config.json's `add_prefix_space` */
    int64_t specials[QD_SPECIAL_COUNT]; /* ids, or -1 */
    qd_flag adds[QD_SPECIAL_COUNT];     /* whether every text gets that token */
    json_t *templates;                  /* chat templates by name; the usual one is "default" */
} qd_tokenizer;

static inline void qd_tokenizer_free(qd_tokenizer *t) {
    qd_vocabulary_free(&t->vocabulary);
    json_decref(t->templates);
}

#endif
