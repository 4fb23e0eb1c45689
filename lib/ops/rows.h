/* What the CPU's ops do to one row of values. Kernels touch nothing past the end of a row. */
#ifndef QD_OPS_ROWS_H
#define QD_OPS_ROWS_H

#include "codecs/layout.h"
#include "ops/op.h"

#define QD_GELU_A 1.5957691216f /* 2 sqrt(2 / pi) */
#define QD_GELU_B (0.044715f * QD_GELU_A)

typedef struct qd_row_kernels {
    float (*dot)(const float *a, const float *b, size_t count);
    /* y = a + factor * b, where y may be either. */
    void (*add)(float *y, const float *a, float factor, const float *b, size_t count);
    /* y = factor * x * gains, where `gains` may be NULL and y may be x. */
    void (*scale)(float *y, float factor, const float *x, const float *gains, size_t count);
    /* y += factor * x * x */
    void (*add_squares)(float *y, float factor, const float *x, size_t count);
    float (*largest)(const float *x, size_t count);
    /* y = exp(factor * (x - shift)), where y may be x. Returns the sum. */
    float (*exponentiate)(float *y, float factor, const float *x, float shift, size_t count);
    /* y = 1 / (1 + exp(-x)) */
    void (*sigmoid)(float *y, const float *x, size_t count);
    /* y = x * sigmoid(x) * up, where `up` may be NULL and y may be either. */
    void (*gate)(float *y, const float *x, const float *up, size_t count);
    /* The same with the GELU of x in its form with tanh: x * sigmoid(a x + b x³). */
    void (*gelu_gate)(float *y, const float *x, const float *up, size_t count);
    /* x = limit * tanh(x / limit) */
    void (*cap)(float *x, float limit, size_t count);
    /* Turns `pairs` pairs of a head: values i and i + pairs, or else 2 i and 2 i + 1. `rotations`
     * has the cosines and then the sines, and a `direction` of -1 turns back. */
    void (*rotate)(float *head, bool neighbours, const float *rotations, float direction,
                   size_t pairs);
    /* Rounds x as a runtime would. `scheme` is the format's, and `stored` is the scale of a static
     * format. */
    void (*round_inputs)(float *x, size_t count, const qd_input_format *format,
                         const qd_scheme *scheme, float stored);
} qd_row_kernels;

extern const qd_row_kernels *const qd_rows_kernels[QD_ISA_COUNT];

/* y += factor * x */
static inline void qd_add_scaled(const qd_row_kernels *k, float *y, float factor, const float *x,
                                 size_t count) {
    k->add(y, y, factor, x, count);
}

typedef void qd_head_step(const qd_row_kernels *k, const qd_call *call, size_t row, size_t head);

/* Takes `step` for each row and head of the call's output. One thread takes all heads of a row, in
 * order, so they may add to the gradient of an input that they share. */
bool qd_each_head(qd_cpu cpu, const qd_call *call, qd_head_step *step, qd_error *error);

#endif
