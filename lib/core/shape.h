#ifndef QD_CORE_SHAPE_H
#define QD_CORE_SHAPE_H

#include "core/base.h"

/* Leaves room to multiply a count of values by any size in bits without overflow. */
#define QD_MAX_NUMEL (UINT64_C(1) << 48)

typedef struct qd_shape {
    int rank;
    uint64_t dims[QD_MAX_RANK];
} qd_shape;

/* Adds a last axis, keeping the shape within QD_MAX_RANK and QD_MAX_NUMEL. */
bool qd_shape_append(qd_shape *shape, uint64_t dim, qd_error *error);
/* The product of dims `from` up to, not including, `to`. */
uint64_t qd_shape_product(const qd_shape *shape, int from, int to);
uint64_t qd_shape_numel(const qd_shape *shape);
bool qd_shape_equal(const qd_shape *a, const qd_shape *b);
/* Equal but for axes of size 1. */
bool qd_shape_alike(const qd_shape *a, const qd_shape *b);

#endif
