/* As one tree, a vocabulary's JSON would take over 100 MiB. So the brackets around its long lists
 * are walked here, and jansson parses their items one by one. */
#ifndef QD_TOKENIZER_JSON_WALK_H
#define QD_TOKENIZER_JSON_WALK_H

#include "tokenizer/files.h"

typedef struct qd_walk {
    qd_vocabulary *v;
    const char *text;
    size_t at, size;
    size_t kept_text, kept_tree; /* bytes */
    uint64_t next_id;            /* for a list whose order gives the ids */
    size_t flags;                /* further ones of jansson's */
    qd_error *error;
} qd_walk;

/* Takes one item, with its key if it has one. `parent` is for what is not taken apart. */
typedef bool (*qd_visitor)(qd_walk *w, const char *key, json_t *parent);

/* Visits the members of the object that the file holds. */
bool qd_walk_file(const qd_file *file, qd_vocabulary *v, qd_visitor visit, json_t *parent,
                  qd_error *error);
/* Visits the items of an object or a list that has just been opened. */
bool qd_walk_items(qd_walk *w, char close, qd_visitor visit, json_t *parent);

/* Moves past white space, and past the next character if it is this one. */
bool qd_walk_takes(qd_walk *w, char wanted);
/* Parses the next value. The caller frees it. */
json_t *qd_walk_value(qd_walk *w);
/* The visitor that puts the next value into `parent`. */
bool qd_walk_keep(qd_walk *w, const char *key, json_t *parent);
/* Always fails. */
bool qd_walk_expected(qd_walk *w, const char *what);

#endif
