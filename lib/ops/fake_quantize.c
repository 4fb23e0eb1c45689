/* Rounds activations as the runtime of a quantized model would. The gradient passes straight
 * through. */
#include "ops/rows.h"

static void forward_head(const qd_row_kernels *k, const qd_call *c, size_t row, size_t head) {
    const qd_input_format *format = &qd_input_formats[c->op.format];
    float *y = qd_head_at(c->out, row, head);
    memmove(y, qd_head_at(c->in[0], row, head), c->out.width * sizeof *y);
    k->round_inputs(y, c->out.width, format, qd_scheme_find(format->scheme), *c->in[1].data);
}

static void backward_head(const qd_row_kernels *k, const qd_call *c, size_t row, size_t head) {
    qd_add_scaled(k, qd_head_at(c->d_in[0], row, head), 1, qd_head_at(c->d_out, row, head),
                  c->out.width);
}

static bool fake_quantize_forward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    return qd_each_head(cpu, c, forward_head, error);
}

static bool fake_quantize_backward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    return qd_each_head(cpu, c, backward_head, error);
}

static double fake_quantize_cost(const qd_call *c) { return 6 * qd_floats_in_row(c->out); }

const qd_op_type qd_fake_quantize_op = {fake_quantize_forward, fake_quantize_backward,
                                        fake_quantize_cost, .overwrites = 1};
