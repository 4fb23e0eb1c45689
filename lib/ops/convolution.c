/* A short causal convolution of each column by itself. The taps are [columns, length], and the last
 * is for the token itself. The state is a sequence's last inputs, the oldest first. */
#include "ops/rows.h"

static size_t length_of(const qd_call *c) {
    assert(c->out.width);
    return c->in[1].width / c->out.width;
}

/* y += the tap for `back` tokens ago * x */
static void add_tap(const qd_call *c, float *y, size_t back, const float *x) {
    size_t length = length_of(c);
    const float *taps = c->in[1].data + length - 1 - back;
    for (size_t col = 0; col < c->out.width; col++)
        y[col] += taps[col * length] * x[col];
}

/* The input so many tokens before the row's, or NULL if there was none. */
static const float *earlier(const qd_call *c, size_t row, size_t back) {
    size_t index = row % c->positions.length;
    if (back <= index)
        return qd_head_at(c->in[0], row - back, 0);
    return c->state.data ? qd_head_at(c->state, row / c->positions.length, 0) +
                               (length_of(c) - 1 + index - back) * c->out.width
                         : NULL;
}

static void forward_row(const qd_row_kernels *k, const qd_call *c, size_t row, size_t head) {
    (void)k;
    const float *bias = c->in[2].data, *x;
    float *y = qd_head_at(c->out, row, head);
    for (size_t col = 0; col < c->out.width; col++)
        y[col] = bias ? bias[col] : 0;
    for (size_t back = 0; back < length_of(c) && (x = earlier(c, row, back)); back++)
        add_tap(c, y, back, x);
}

static bool convolution_forward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    if (!qd_each_head(cpu, c, forward_row, error))
        return false;
    size_t kept = length_of(c) - 1, width = c->out.width;
    for (size_t sequence = 0; c->state.data && sequence < c->state.rows; sequence++)
        for (size_t i = 0; i < kept; i++)
            memcpy(qd_head_at(c->state, sequence, 0) + i * width,
                   earlier(c, (sequence + 1) * c->positions.length - 1, kept - 1 - i),
                   width * sizeof(float));
    return true;
}

static void backward_row(const qd_row_kernels *k, const qd_call *c, size_t row, size_t head) {
    (void)k;
    size_t left = c->positions.length - row % c->positions.length;
    for (size_t ahead = 0; ahead < QD_MIN(length_of(c), left); ahead++)
        add_tap(c, qd_head_at(c->d_in[0], row, head), ahead,
                qd_head_at(c->d_out, row + ahead, head));
}

static bool convolution_backward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    return qd_each_head(cpu, c, backward_row, error);
}

static double convolution_cost(const qd_call *c) { return 2 * qd_floats_in_row(c->in[1]); }

const qd_op_type qd_convolution_op = {convolution_forward, convolution_backward, convolution_cost,
                                      .overwrites = 0};
