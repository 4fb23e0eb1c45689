/* The kinds of file that can give tokens. */
#ifndef QD_TOKENIZER_TEXT_FILE_H
#define QD_TOKENIZER_TEXT_FILE_H

#include "tokenizer/chunks.h"

typedef enum qd_text_kind { QD_PLAIN_TEXT, QD_JSON_LINES, QD_TOKEN_IDS } qd_text_kind;

typedef struct qd_text_file {
    const qd_source *source;
    qd_text_kind kind;
    uint64_t start; /* past any byte order mark */
} qd_text_file;

/* Tells the kind, or refuses a file that is plainly of none. */
bool qd_text_file_open(const qd_file *file, qd_text_file *text, qd_error *error);

bool qd_read_plain_text(const qd_text_file *text, qd_chunker *chunker, qd_error *error);
/* `separator` goes between documents, unless it is -1. */
bool qd_read_json_lines(const qd_text_file *text, qd_chunker *chunker, int64_t separator,
                        qd_error *error);
/* Adds up to `limit` uint32_t ids to a list. */
bool qd_read_token_ids(const qd_text_file *text, size_t vocab_size, size_t limit, qd_list *ids,
                       qd_error *error);

#endif
