/* A tensor whose columns or rows are each scaled by a factor as they are read. */
#ifndef QD_TENSOR_SCALED_H
#define QD_TENSOR_SCALED_H

#include "tensor/computed.h"

typedef enum qd_rescaling {
    QD_MULTIPLY_COLUMNS,
    QD_DIVIDE_COLUMNS,
    QD_MULTIPLY_ROWS,
} qd_rescaling;

/* Makes a plain tensor such a view of what it was, rounded to `dtype`. The factors are not copied,
 * and may be set later. */
bool qd_scale_tensor(qd_tensor_cache *cache, qd_rescaling scaling, const float *factors,
                     qd_dtype dtype, qd_tensor *tensor, qd_error *error);

#endif
