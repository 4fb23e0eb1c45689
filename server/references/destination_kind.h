/* What a kind of destination gives to destination.c. */
#ifndef REFERENCES_DESTINATION_KIND_H
#define REFERENCES_DESTINATION_KIND_H

#include "blobs/results.h"
#include "references/kind.h"

#define MODEL_CONFIG "config.json"

/* One use of a destination. */
typedef struct destination {
    const qd_options *options;
    const char *url; /* as it was given */
    progress *watch; /* NULL where the network is not used */
} destination;

/* A `result` is as in stored_job. */
typedef struct destination_kind {
    const reference_kind *references; /* which read what this writes */
    const char *never_replaced;       /* a file of a result, or NULL */
    bool (*check)(const destination *, qd_error *);
    bool (*try_writing)(const destination *, qd_error *);
    /* The URL of a result of one file, or of the folder, with its slash, of one of several. */
    char *(*target_of)(const destination *, const json_t *result, qd_error *);
    /* Adds what a copy would find in this folder. */
    bool (*list)(const destination *, reference *folder, listing *, qd_error *);
    bool (*copy)(const destination *, const char *target, const spool *blob, const json_t *result,
                 qd_error *);
    /* What a file of a result of several is called in that folder. The caller frees it. */
    char *(*name_of)(const destination *, const json_t *result, const char *file, qd_error *);
    bool guards_models; /* whether a lone safetensors file is kept out of a model's folder */
} destination_kind;

extern const destination_kind s3_destinations, hf_destinations;

static inline excerpt excerpt_of(const spool *blob, place where) {
    return (excerpt){spool_source(blob), where.offset, where.bytes};
}

/* Among a result's files. It is their count if none has this name. */
static inline size_t index_of_file(const json_t *files, const char *name) {
    size_t i = 0;
    while (i < json_array_size(files) && !is(place_of(json_array_get(files, i)).filename, name))
        i++;
    return i;
}

#endif
