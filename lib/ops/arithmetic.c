/* Sums, products and dot products of two arrays. */
#include "ops/rows.h"

static double arithmetic_cost(const qd_call *c) { return 2 * qd_floats_in_row(c->in[0]); }

/* ---- out = a + factor * b ---- */

static void add_head(const qd_row_kernels *k, const qd_call *c, size_t row, size_t head) {
    k->add(qd_head_at(c->out, row, head), qd_head_at(c->in[0], row, head), c->op.factor,
           qd_head_at(c->in[1], row, head), c->out.width);
}

static void add_backward_head(const qd_row_kernels *k, const qd_call *c, size_t row, size_t head) {
    for (size_t i = 0; i < 2; i++)
        if (c->d_in[i].data)
            qd_add_scaled(k, qd_head_at(c->d_in[i], row, head), i ? c->op.factor : 1,
                          qd_head_at(c->d_out, row, head), c->out.width);
}

static bool add_forward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    return qd_each_head(cpu, c, add_head, error);
}

static bool add_backward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    return qd_each_head(cpu, c, add_backward_head, error);
}

const qd_op_type qd_add_op = {add_forward, add_backward, arithmetic_cost, .overwrites = 2};

/* ---- out = factor * a * b ---- */

/* Sets y to the op's factor * x * b, where b is absent, one number, or as wide as x. */
static void scale(const qd_row_kernels *k, const qd_call *c, float *y, const float *x,
                  const float *b) {
    bool is_number = b && c->in[1].width == 1;
    k->scale(y, is_number ? c->op.factor * *b : c->op.factor, x, is_number ? NULL : b,
             c->out.width);
}

static void multiply_head(const qd_row_kernels *k, const qd_call *c, size_t row, size_t head) {
    scale(k, c, qd_head_at(c->out, row, head), qd_head_at(c->in[0], row, head),
          qd_head_or_null(c->in[1], row, head));
}

static void multiply_backward_head(const qd_row_kernels *k, const qd_call *c, size_t row,
                                   size_t head) {
    const float *a = qd_head_at(c->in[0], row, head);
    float *d = qd_head_at(c->d_out, row, head), *d_b = qd_head_or_null(c->d_in[1], row, head);
    for (size_t i = 0, step = c->in[1].width > 1; d_b && i < c->out.width; i++)
        d_b[i * step] += c->op.factor * a[i] * d[i];
    scale(k, c, d, d, qd_head_or_null(c->in[1], row, head));
    qd_add_scaled(k, qd_head_at(c->d_in[0], row, head), 1, d, c->out.width);
}

static bool multiply_forward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    return qd_each_head(cpu, c, multiply_head, error);
}

static bool multiply_backward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    return qd_each_head(cpu, c, multiply_backward_head, error);
}

const qd_op_type qd_multiply_op = {multiply_forward, multiply_backward, arithmetic_cost,
                                   .overwrites = 2};

/* ---- out = sum(a * b) ---- */

static void dot_head(const qd_row_kernels *k, const qd_call *c, size_t row, size_t head) {
    *qd_head_at(c->out, row, head) =
        k->dot(qd_head_at(c->in[0], row, head), qd_head_at(c->in[1], row, head), c->in[0].width);
}

static void dot_backward_head(const qd_row_kernels *k, const qd_call *c, size_t row, size_t head) {
    for (size_t i = 0; i < 2; i++)
        if (c->d_in[i].data)
            qd_add_scaled(k, qd_head_at(c->d_in[i], row, head), *qd_head_at(c->d_out, row, head),
                          qd_head_at(c->in[1 - i], row, head), c->in[0].width);
}

static bool dot_forward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    return qd_each_head(cpu, c, dot_head, error);
}

static bool dot_backward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    return qd_each_head(cpu, c, dot_backward_head, error);
}

const qd_op_type qd_dot_op = {dot_forward, dot_backward, arithmetic_cost, .overwrites = 0};
