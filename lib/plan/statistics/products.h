/* XᵀX of a matrix's inputs X, as a client sends it and as a calibration stores it.
 *
 * In a file or a batch, the matrix W has the tensor "W.in_products", [cols, cols], or if its inputs
 * go with its rows "W.row_products", [rows, rows]. "W.counts" is the number of inputs. */
#ifndef QD_PLAN_STATISTICS_PRODUCTS_H
#define QD_PLAN_STATISTICS_PRODUCTS_H

#include "engine/run.h"
#include "formats/checkpoint.h"

/* The first is for columns, and the second for rows. */
extern const char *const qd_product_suffixes[2];

/* Whether the tensor is such a sum, or the count of one. */
bool qd_is_products(const qd_tensor *tensor);
bool qd_is_products_count(const qd_checkpoint *checkpoint, const qd_tensor *tensor);
/* `tensor` is such a sum. The result points to it. */
bool qd_products_in(const qd_checkpoint *checkpoint, const qd_tensor *tensor, qd_products *found,
                    qd_error *error);
bool qd_products_diagonal(const qd_products *products, float *diagonal, qd_error *error);

/* The stored form, which is one allocation. */
typedef struct qd_product_record {
    uint64_t mark, size, tokens;
    float triangle[];
} qd_product_record;

qd_product_record *qd_product_record_of(qd_engine *engine, const qd_products *products,
                                        qd_error *error);
/* Whether stored bytes are meant as one. */
bool qd_is_product_record(const void *data, size_t bytes);
qd_product_record *qd_product_record_restore(const void *data, size_t bytes, qd_error *error);
size_t qd_product_record_bytes(const qd_product_record *record);
/* Their sizes must agree. */
void qd_product_record_add(qd_product_record *record, const qd_product_record *more);

#endif
