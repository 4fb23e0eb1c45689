/* Finds added tokens in a text as transformers does: the leftmost, and of those the longest. */
#ifndef QD_TOKENIZER_MATCHER_H
#define QD_TOKENIZER_MATCHER_H

#include "tokenizer/tokenizer.h"
#include "tokenizer/unicode.h"

/* All zero is empty. */
typedef struct qd_matcher {
    qd_list patterns;
    bool starts[256]; /* whether any begins with this byte */
} qd_matcher;

/* `text` is valid UTF-8 without a NUL, and is copied. */
bool qd_matcher_add(qd_matcher *m, qd_span text, qd_added_token token, qd_error *error);
/* Comes after the last is added, and before any search. */
void qd_matcher_close(qd_matcher *m);
void qd_matcher_free(qd_matcher *m);

/* A search through `text`. `done` and `next` both begin at its start. */
typedef struct qd_search {
    qd_span text;
    const char *done; /* the end of what has been given out */
    const char *next; /* where to look on from */
} qd_search;

/* Gives the next token and the text before it, or NULL and the rest of the text. */
const qd_added_token *qd_matcher_next(const qd_matcher *m, qd_search *search, qd_span *before);

#endif
