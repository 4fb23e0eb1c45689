/* What is done to a text before its tokens are merged. */
#ifndef QD_TOKENIZER_PIPELINE_H
#define QD_TOKENIZER_PIPELINE_H

#include <jansson.h>

#include "core/base.h"

/* Added tokens cut a text into stretches. This says which of them get a space before them. */
typedef enum qd_prefix {
    QD_PREFIX_NONE,
    QD_PREFIX_FIRST,    /* the text's first, unless it starts with a space */
    QD_PREFIX_UNSPACED, /* each that does not start with a space */
    QD_PREFIX_ALL,      /* each, as a part of normalizing it */
} qd_prefix;

/* quantd converts the last two, which encoders have, and does not run them. */
typedef enum qd_token_model { QD_BPE, QD_WORDPIECE, QD_UNIGRAM } qd_token_model;

enum { QD_MAX_REGEXES = 3 };

typedef struct qd_pipeline {
    qd_token_model model;
    /* Byte-level BPE has these two: llama.cpp's name for its way of splitting text, and regexes
     * that each cut the words so far into their matches and the text between. Others have neither.
     */
    const char *name, *regexes[QD_MAX_REGEXES];
    bool takes_whole_words; /* a word that is a token is not built from merges */
    bool is_gemma4; /* SentencePiece's pieces, which llama.cpp joins by merges and not by scores */
    bool composes;  /* to Unicode's NFC */
    qd_prefix prefix;
} qd_pipeline;

static inline bool qd_is_byte_level(const qd_pipeline *pipeline) { return pipeline->name != NULL; }

/* By the steps of a tokenizer.json. */
bool qd_pipeline_from_steps(const json_t *document, qd_pipeline *pipeline, qd_error *error);
/* By a name of llama.cpp's. */
bool qd_pipeline_from_name(const char *name, qd_pipeline *pipeline, qd_error *error);

#endif
