/* GGUF's key-value pairs, in the order of the file. Readers fill them, exports add to them, and the
 * writer puts them out again, so a pair that nobody understands passes through unchanged. */
#ifndef QD_FORMATS_GGUF_METADATA_H
#define QD_FORMATS_GGUF_METADATA_H

#include "core/base.h"

/* The numbers are the format's. */
typedef enum qd_gguf_type {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
    GGUF_TYPE_COUNT
} qd_gguf_type;

/* The size of one value, or 0 for strings and arrays. */
extern const uint8_t qd_gguf_sizes[GGUF_TYPE_COUNT];

typedef struct qd_pair {
    char *key; /* ends with a NUL, but a damaged file's may hold one too */
    size_t key_length;
    qd_gguf_type type; /* of the value, or of an array's items; never GGUF_ARRAY */
    bool is_array;
    uint64_t count; /* 1 unless it is an array */
    qd_list bytes;  /* the values as the file holds them */
} qd_pair;

/* All zero is empty. Adding can fail only for want of memory. It then sets `failed` and adds
 * nothing more, so the caller checks once, at the end. */
typedef struct qd_metadata {
    qd_list pairs;
    bool failed;
} qd_metadata;

void qd_metadata_free(qd_metadata *m);

/* ---- Reading. A key is `prefix` and `key` together, and a NULL pair has no value. ---- */

const qd_pair *qd_metadata_find(const qd_metadata *m, const char *prefix, const char *key);
/* False if the pair has no number or truth value at this index. */
bool qd_pair_number(const qd_pair *pair, uint64_t index, double *value);

/* Bytes that need not end with a NUL. */
typedef struct qd_text {
    const char *bytes;
    size_t length;
} qd_text;

/* Gives the pair's strings in turn, and then false. `*at` must start at 0. */
bool qd_pair_next_text(const qd_pair *pair, size_t *at, qd_text *text);
bool qd_pair_is(const qd_pair *pair, const char *text);

/* ---- Adding. A number must fit its type, which has at most 32 bits. ---- */

void qd_put_number(qd_metadata *m, const char *prefix, const char *key, qd_gguf_type type,
                   double value);
void qd_put_text(qd_metadata *m, const char *prefix, const char *key, const char *text,
                 size_t length);
/* Starts an empty array. The next two add an item to it. */
void qd_put_array(qd_metadata *m, const char *prefix, const char *key, qd_gguf_type type);
void qd_add_number(qd_metadata *m, double value);
void qd_add_text(qd_metadata *m, const char *text, size_t length);
/* Adds a copy of a pair whose bytes the caller has checked against its type and count. */
void qd_put_pair(qd_metadata *m, const qd_pair *pair);

#endif
