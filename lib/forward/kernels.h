/* What the forward pass does to one row of values. Kernels touch nothing past the end of a row. */
#ifndef QD_FORWARD_KERNELS_H
#define QD_FORWARD_KERNELS_H

#include "simd/isa.h"

typedef struct qd_row_kernels {
    float (*dot)(const float *a, const float *b, size_t count);
    /* y += factor * x */
    void (*add_scaled)(float *y, float factor, const float *x, size_t count);
    /* y = factor * x * gains, where `gains` may be NULL and y may be x. */
    void (*scale)(float *y, float factor, const float *x, const float *gains, size_t count);
    /* y += factor * x * x */
    void (*add_squares)(float *y, float factor, const float *x, size_t count);
    float (*largest)(const float *x, size_t count);
    /* y = exp(factor * (x - shift)), where y may be x. Returns the sum. */
    float (*exponentiate)(float *y, float factor, const float *x, float shift, size_t count);
    /* y = 1 / (1 + exp(-x)) */
    void (*sigmoid)(float *y, const float *x, size_t count);
    /* y = x * sigmoid(x) * up, where y may be x. */
    void (*gate)(float *y, const float *x, const float *up, size_t count);
    /* Turns `pairs` pairs of a head: values i and i + pairs, or else 2 i and 2 i + 1. `rotations`
     * has the cosines and then the sines, and a `direction` of -1 turns back. */
    void (*rotate)(float *head, bool neighbours, const float *rotations, float direction,
                   size_t pairs);
} qd_row_kernels;

extern const qd_row_kernels *const qd_rows_kernels[QD_ISA_COUNT];

#endif
