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

typedef struct qd_pipeline {
    /* Byte-level BPE has these two: llama.cpp's name for its way of splitting text, and a regex
     * whose matches are the words. SentencePiece has neither. */
    const char *name, *regex;
    bool takes_whole_words; /* a word that is a token is not built from merges */
    bool composes;          /* to Unicode's NFC */
    qd_prefix prefix;
} qd_pipeline;

static inline bool qd_is_byte_level(const qd_pipeline *pipeline) { return pipeline->name != NULL; }

/* By the steps of a tokenizer.json. */
bool qd_pipeline_from_steps(const json_t *document, qd_pipeline *pipeline, qd_error *error);
/* By a name of llama.cpp's. */
bool qd_pipeline_from_name(const char *name, qd_pipeline *pipeline, qd_error *error);

#endif
