/* Where a plain tensor's elements lie in a source, and how to read them in row-major order. */
#ifndef QD_TENSOR_VIEW_H
#define QD_TENSOR_VIEW_H

#include "core/shape.h"

typedef struct qd_extent {
    const qd_source *source;
    uint64_t offset;
} qd_extent;

/* An order other than row-major: Fortran order, a slice, permuted rows. The shape has the tensor's
 * count of values but need not be its shape. Strides count elements. */
typedef struct qd_strides {
    qd_shape shape;
    uint64_t steps[QD_MAX_RANK];
} qd_strides;

typedef struct qd_view {
    qd_extent start;
    size_t element_bytes;
    size_t swap_bytes;         /* the size of the big-endian words to reverse, or 0 */
    const qd_strides *strides; /* NULL for row-major */
    bool is_transposed;        /* any strides only swap the axes of a little-endian matrix */
} qd_view;

/* Returns elements `first` to `first + count`, little-endian: in the source's own memory if they
 * lie there as wanted, else in `buffer`. */
const uint8_t *qd_view_read(const qd_view *view, uint64_t first, size_t count, uint8_t *buffer,
                            qd_error *error);

#endif
