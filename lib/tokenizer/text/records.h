/* The records of a file of JSON or CSV, each a document or a chat, as one row of token ids. */
#ifndef QD_TOKENIZER_TEXT_RECORDS_H
#define QD_TOKENIZER_TEXT_RECORDS_H

#include "tokenizer/chat/chat.h"
#include "tokenizer/chunks.h"

typedef struct qd_records {
    qd_chunker chunker;
    const qd_chat_renderer *renderer;
    const char *field; /* the option `text_field`, or NULL */
    char place[32];    /* names the current record in errors, as in "line 3" */
    bool ends_in_chat; /* a chat closes itself, but a document needs the EOS after it */
} qd_records;

/* `record` is an object, a string or a list of messages. An empty one adds nothing. */
bool qd_add_record(qd_records *r, json_t *record, qd_error *error);
/* Adds the EOS if the ids so far end in a document. */
bool qd_close_document(qd_records *r, qd_error *error);

bool qd_check_utf8(qd_span text, const char *place, qd_error *error);

#endif
