/* The kinds of file that can give tokens. */
#ifndef QD_TOKENIZER_TEXT_FILE_H
#define QD_TOKENIZER_TEXT_FILE_H

#include "tokenizer/text/records.h"
#include "tokenizer/text/stream.h"

typedef enum qd_text_kind {
    QD_PLAIN_TEXT,
    QD_JSON_LINES,
    QD_JSON_ARRAY,
    QD_CSV,
    QD_TOKEN_IDS,
} qd_text_kind;

typedef struct qd_text_file {
    qd_text_stream stream; /* past any byte order mark */
    qd_text_kind kind;
    char delimiter; /* of CSV; NUL if each row is one cell */
    bool is_json_named_txt;
} qd_text_file;

/* Tells the kind, or refuses a file that is plainly of none. `field` is `text_field`, or NULL. The
 * caller closes the stream even if this fails. */
bool qd_text_file_open(const qd_file *file, const char *field, const qd_runner *runner,
                       qd_text_file *text, qd_error *error);

/* These read until the file ends or the chunker is full. */
bool qd_read_plain_text(qd_text_stream *s, qd_chunker *chunker, qd_error *error);
bool qd_read_json_lines(qd_text_stream *s, qd_records *records, qd_error *error);
bool qd_read_json_array(qd_text_stream *s, qd_records *records, qd_error *error);
bool qd_read_csv(qd_text_stream *s, char delimiter, qd_records *records, qd_error *error);

/* The first row of CSV as an object whose keys are its cells. It is empty if there is no row. */
json_t *qd_csv_header(qd_span head, char delimiter, qd_error *error);

/* Adds up to `limit` uint32_t ids to a list. */
bool qd_read_token_ids(const qd_source *source, size_t vocab_size, size_t limit, qd_list *ids,
                       qd_error *error);

#endif
