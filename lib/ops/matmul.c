/* out = x * weightsᵀ + bias */
#include "ops/rows.h"

static qd_precision precision_of(const qd_call *c) {
    return c->op.matmul.is_exact ? QD_FLOATS : c->precision;
}

static qd_matrix rows_of(qd_array a, size_t head) { return qd_head_rows(a, head, 0, a.rows); }

/* As [inputs, outputs]. */
static qd_matrix weights_of(const qd_call *c, size_t head) {
    size_t inputs = c->in[0].width;
    return c->op.matmul.is_by_heads ? qd_head_rows(c->in[1], 0, head * inputs, inputs)
                                    : qd_transposed(rows_of(c->in[1], 0));
}

static void start_with_bias(const qd_row_kernels *k, const qd_call *c, size_t row, size_t head) {
    (void)k;
    memcpy(qd_head_at(c->out, row, head), c->in[2].data, c->out.width * sizeof(float));
}

static bool matmul_forward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    bool ok = !c->in[2].data || qd_each_head(cpu, c, start_with_bias, error);
    for (size_t head = 0; ok && head < c->out.heads; head++)
        ok =
            qd_multiply_in(cpu, precision_of(c), c->in[2].data ? QD_ADD : QD_SET,
                           rows_of(c->out, head), rows_of(c->in[0], 0), weights_of(c, head), error);
    return ok;
}

/* It leaves `d_out` as it is, for those who observe the matrix. */
static bool matmul_backward(qd_cpu cpu, const qd_call *c, qd_error *error) {
    bool ok = true;
    for (size_t head = 0; ok && head < c->out.heads; head++)
        ok = qd_multiply_in(cpu, precision_of(c), QD_ADD, rows_of(c->d_in[0], 0),
                            rows_of(c->d_out, head), qd_transposed(weights_of(c, head)), error);
    return ok;
}

static double matmul_cost(const qd_call *c) {
    return 2 * qd_floats_in_row(c->in[0]) * qd_floats_in_row(c->out);
}

const qd_op_type qd_matmul_op = {matmul_forward, matmul_backward, matmul_cost, .overwrites = 0};
