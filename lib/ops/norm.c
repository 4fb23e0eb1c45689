/* out = r * x * gains + bias, for each head, with r = 1 / sqrt(f * (sum(x²) / n + epsilon)). There
 * f is the op's `square_factor`, and n is the width, or 1 in an L2 norm. A layer norm first takes
 * the mean from x. */
#include "ops/rows.h"

static float divisor_of(const qd_call *c) {
    return c->op.norm.kind == QD_L2_NORM ? 1 : (float)c->out.width;
}

static float inverse_root(const qd_call *c, float squares) {
    return 1 / sqrtf((squares / divisor_of(c) + c->op.norm.epsilon) * c->op.norm.square_factor);
}

static float mean_of(const float *x, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += x[i];
    return (float)(sum / (double)count);
}

static void center(float *y, const float *x, size_t count) {
    float mean = mean_of(x, count);
    for (size_t i = 0; i < count; i++)
        y[i] = x[i] - mean;
}

static void forward_head(const qd_row_kernels *k, const qd_call *c, size_t row, size_t head) {
    const float *x = qd_head_at(c->in[0], row, head), *bias = qd_head_or_null(c->in[2], row, head);
    float *y = qd_head_at(c->out, row, head);
    size_t width = c->out.width;
    if (c->op.norm.kind == QD_LAYER_NORM) {
        center(y, x, width);
        x = y;
    }
    k->scale(y, inverse_root(c, k->dot(x, x, width)), x, qd_head_or_null(c->in[1], row, head),
             width);
    if (bias)
        qd_add_scaled(k, y, 1, bias, width);
}

/* With g = r * gains * d_out:  dx = g - f r² x sum(x g) / n. */
static void backward_head(const qd_row_kernels *k, const qd_call *c, size_t row, size_t head) {
    const float *x = qd_head_at(c->in[0], row, head);
    float *g = qd_head_at(c->d_out, row, head);
    size_t width = c->out.width;
    float r = inverse_root(c, k->dot(x, x, width));
    k->scale(g, r, g, qd_head_or_null(c->in[1], row, head), width);
    qd_add_scaled(k, g, -r * r * k->dot(x, g, width) / divisor_of(c) * c->op.norm.square_factor, x,
                  width);
    qd_add_scaled(k, qd_head_at(c->d_in[0], row, head), 1, g, width);
}

/* The same for the centered x, after which the mean is taken from dx too. */
static void backward_centered_head(const qd_row_kernels *k, const qd_call *c, size_t row,
                                   size_t head) {
    const float *x = qd_head_at(c->in[0], row, head);
    float *g = qd_head_at(c->d_out, row, head), *dx = qd_head_at(c->d_in[0], row, head);
    size_t width = c->out.width;
    k->scale(g, 1, g, qd_head_or_null(c->in[1], row, head), width);
    center(g, g, width);
    double mean = mean_of(x, width), squares = 0, along = 0;
    for (size_t i = 0; i < width; i++) {
        squares += (x[i] - mean) * (x[i] - mean);
        along += (x[i] - mean) * g[i];
    }
    double r = inverse_root(c, (float)squares), slope = r * r * along / (double)width;
    for (size_t i = 0; i < width; i++)
        dx[i] += (float)(r * (g[i] - slope * (x[i] - mean)));
}

static bool norm_forward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    return qd_each_head(cpu, c, forward_head, error);
}

static bool norm_backward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    return qd_each_head(
        cpu, c, c->op.norm.kind == QD_LAYER_NORM ? backward_centered_head : backward_head, error);
}

static double norm_cost(const qd_call *c) { return 4 * qd_floats_in_row(c->out); }

const qd_op_type qd_norm_op = {norm_forward, norm_backward, norm_cost, .overwrites = 1};
