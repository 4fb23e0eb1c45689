/* Which columns of a record hold its text. */
#ifndef QD_TOKENIZER_TEXT_COLUMNS_H
#define QD_TOKENIZER_TEXT_COLUMNS_H

#include <jansson.h>

#include "core/base.h"

typedef enum qd_layout_of_text {
    QD_ONE_COLUMN, /* a document, or a list of messages */
    QD_MESSAGES,   /* a list of messages, which CSV holds as a string of JSON */
    QD_ALPACA,
    QD_PROMPT_AND_COMPLETION,
    QD_NO_TEXT, /* the columns are there, but null or empty */
} qd_layout_of_text;

typedef struct qd_column {
    const char *name;
    json_t *value; /* the record's own */
} qd_column;

/* A layout with one column has only `first`. */
typedef struct qd_columns {
    qd_layout_of_text layout;
    qd_column first, answer;
} qd_columns;

/* `record` is an object, and `field` is `text_field` or NULL. `place` names the record in errors.
 */
bool qd_find_columns(json_t *record, const char *field, const char *place, qd_columns *columns,
                     qd_error *error);
/* Whether the keys alone say where the text is. */
bool qd_has_known_columns(json_t *record, const char *field);

/* Also for NaN, which pandas writes in its place. */
bool qd_is_null(const json_t *value);
/* Finds a column whatever the case of its name. NULL if it is absent, null or NaN. */
json_t *qd_column_value(json_t *record, const char *name);

#endif
