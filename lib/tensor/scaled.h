/* A tensor whose columns or rows are each multiplied by a factor as they are read. */
#ifndef QD_TENSOR_SCALED_H
#define QD_TENSOR_SCALED_H

#include "tensor/computed.h"

typedef struct qd_factors {
    const float *values; /* these are not copied, and may be set later */
    bool divide;
    /* Each run of `rows` rows, such as one matrix of a stack, takes the next `count` values. They
     * are for its columns, or with `of_rows` for its last rows. */
    uint64_t rows, count;
    bool of_rows;
} qd_factors;

static inline qd_factors qd_column_factors(const qd_tensor *tensor, const float *values) {
    return (qd_factors){values, .rows = tensor->layout.rows, .count = tensor->layout.cols};
}

/* Makes a plain tensor such a view of what it was, rounded to `dtype`. */
bool qd_scale_tensor(qd_shelf *shelf, qd_factors factors, qd_dtype dtype, qd_tensor *tensor,
                     qd_error *error);

#endif
