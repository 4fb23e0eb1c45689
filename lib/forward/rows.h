/* Work on each row of a matrix, spread over the threads. A row is one token's values. */
#ifndef QD_FORWARD_ROWS_H
#define QD_FORWARD_ROWS_H

#include "forward/kernels.h"
#include "linalg/matrix.h"

typedef void qd_row_step(const qd_row_kernels *kernels, const void *context, size_t row);

bool qd_each_row(qd_cpu cpu, size_t rows, qd_row_step *step, const void *context, qd_error *error);

/* 1 / the root of the mean square, as an RMS norm takes it. */
static inline float qd_inverse_rms(const qd_row_kernels *k, const float *x, size_t count,
                                   double epsilon) {
    return 1 / sqrtf(k->dot(x, x, count) / (float)count + (float)epsilon);
}

#endif
