#include "core/shape.h"

bool qd_shape_append(qd_shape *shape, uint64_t dim, qd_error *error) {
    if (shape->rank == QD_MAX_RANK)
        return qd_fail(error, QD_TOO_LARGE, "a tensor may have at most %d dimensions", QD_MAX_RANK);
    /* An empty axis counts as 1, so that no partial product can overflow either. */
    uint64_t room = QD_MAX_NUMEL;
    for (int axis = 0; axis < shape->rank; axis++)
        room /= QD_MAX(shape->dims[axis], 1);
    if (dim > room)
        return qd_fail(error, QD_TOO_LARGE, "a tensor may have at most 2^48 values");
    shape->dims[shape->rank++] = dim;
    return true;
}

uint64_t qd_shape_product(const qd_shape *shape, int from, int to) {
    uint64_t product = 1;
    for (int axis = from; axis < to; axis++)
        product *= shape->dims[axis];
    return product;
}

uint64_t qd_shape_numel(const qd_shape *shape) { return qd_shape_product(shape, 0, shape->rank); }

bool qd_shape_equal(const qd_shape *a, const qd_shape *b) {
    return a->rank == b->rank && !memcmp(a->dims, b->dims, (size_t)a->rank * sizeof a->dims[0]);
}

static qd_shape squeezed(const qd_shape *shape) {
    qd_shape result = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] != 1)
            result.dims[result.rank++] = shape->dims[axis];
    return result;
}

bool qd_shape_alike(const qd_shape *a, const qd_shape *b) {
    qd_shape first = squeezed(a), second = squeezed(b);
    return qd_shape_equal(&first, &second);
}
