/* The Gram matrix XᵀX of a matrix's inputs X, as a client sends it and as a calibration stores it.
 *
 * In a file or a batch, the matrix W has the tensor "W.in_products", [cols, cols], or if its inputs
 * go with its rows "W.row_products", [rows, rows]. "W.counts" is the number of inputs. */
#ifndef QD_PLAN_STATISTICS_GRAM_H
#define QD_PLAN_STATISTICS_GRAM_H

#include "engine/run.h"
#include "formats/checkpoint.h"

/* The first is for columns, and the second for rows. */
extern const char *const qd_gram_suffixes[2];

/* Whether the tensor is such a sum, or the count of one. */
bool qd_is_gram(const qd_tensor *tensor);
bool qd_is_gram_count(const qd_checkpoint *checkpoint, const qd_tensor *tensor);
/* `tensor` is such a sum. The record points to it. */
bool qd_gram_in(const qd_checkpoint *checkpoint, const qd_tensor *tensor, qd_statistics *found,
                qd_error *error);
bool qd_gram_diagonal(const qd_statistics *s, float *diagonal, qd_error *error);

/* The stored form, which is one allocation. */
typedef struct qd_gram_record {
    uint64_t mark, size, tokens;
    float triangle[];
} qd_gram_record;

qd_gram_record *qd_gram_record_of(qd_engine *engine, const qd_statistics *s, qd_error *error);
/* Whether stored bytes are meant as one. */
bool qd_is_gram_record(const void *data, size_t bytes);
qd_gram_record *qd_gram_record_restore(const void *data, size_t bytes, qd_error *error);
size_t qd_gram_record_bytes(const qd_gram_record *record);
/* Their sizes must agree. */
void qd_gram_record_add(qd_gram_record *record, const qd_gram_record *more);

#endif
