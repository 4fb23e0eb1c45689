/* Splits text into the words of byte-level BPE, which no merge crosses. */
#ifndef QD_TOKENIZER_WORDS_H
#define QD_TOKENIZER_WORDS_H

#include "tokenizer/unicode.h"

typedef struct qd_splitter qd_splitter;

/* `regex` is a pipeline's, and so matches no empty text. */
qd_splitter *qd_splitter_new(const char *regex, qd_error *error);
void qd_splitter_free(qd_splitter *splitter);

/* Moves the first word of a text that is not empty to `word`: a match, or what comes before one. */
bool qd_take_word(qd_splitter *splitter, qd_span *text, qd_span *word, qd_error *error);

#endif
