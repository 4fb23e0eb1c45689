/* Reading the hyperparameters of a GGUF file, which may be anything. */
#ifndef QD_ARCH_GGUF_READER_H
#define QD_ARCH_GGUF_READER_H

#include "arch/gguf/keys.h"
#include "formats/gguf/gguf.h"

/* After a failure, `ok` stays false and every value is 1. */
typedef struct qd_gguf_reader {
    const qd_checkpoint *checkpoint;
    const char *prefix;
    bool takes_lists, ok;
    qd_error *error;
} qd_gguf_reader;

enum { QD_REQUIRED = -1 };

static inline const qd_pair *qd_find_key(const qd_gguf_reader *r, const char *key) {
    return qd_metadata_find(&r->checkpoint->gguf->metadata, r->prefix, key);
}

/* As in llama.cpp, 0 is the same as no value. Of a list, it is the first number that is not 0, and
 * all must be the same unless the reader takes lists. */
double qd_take_number(qd_gguf_reader *r, const char *key, double fallback);

static inline uint64_t qd_take_count(qd_gguf_reader *r, const char *key, double fallback) {
    return (uint64_t)qd_take_number(r, key, fallback);
}

/* One layer's number of a list, or the one for all layers; or 0. */
uint64_t qd_count_at(const qd_gguf_reader *r, const char *key, uint64_t layer);

/* `what` ends the sentence "quantd cannot run a model with". */
void qd_require(qd_gguf_reader *r, bool holds, const char *what);

#endif
