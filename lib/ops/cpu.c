/* The CPU as a device. Its buffers are the host's memory. */
#include "ops/device.h"
#include "ops/rows.h"

const qd_op_type *const qd_op_types[QD_OP_KINDS] = {
    [QD_OP_MATMUL] = &qd_matmul_op,
    [QD_OP_NORM] = &qd_norm_op,
    [QD_OP_ROPE] = &qd_rope_op,
    [QD_OP_ATTENTION] = &qd_attention_op,
    [QD_OP_ACTIVATION] = &qd_activation_op,
    [QD_OP_ADD] = &qd_add_op,
    [QD_OP_MULTIPLY] = &qd_multiply_op,
    [QD_OP_DOT] = &qd_dot_op,
    [QD_OP_CONVOLUTION] = &qd_convolution_op,
    [QD_OP_SCAN] = &qd_scan_op,
    [QD_OP_ROUTE] = &qd_route_op,
    [QD_OP_FAKE_QUANTIZE] = &qd_fake_quantize_op,
};

static void release(qd_matrix buffer) { free(buffer.data); }

static bool map(qd_matrix buffer, qd_access access, qd_matrix *mapped, qd_error *error) {
    (void)access, (void)error;
    assert(buffer.row_step == buffer.cols);
    *mapped = buffer;
    return true;
}

static void unmap(qd_matrix buffer, qd_access access, qd_matrix mapped) {
    (void)buffer, (void)access, (void)mapped;
}

static void clear(qd_matrix buffer) {
    memset(buffer.data, 0, buffer.rows * buffer.cols * sizeof(float));
}

static bool forward(qd_cpu cpu, const qd_call *call, qd_error *error) {
    return qd_op_types[call->op.kind]->forward(cpu, call, error);
}

static bool backward(qd_cpu cpu, const qd_call *call, qd_error *error) {
    return qd_op_types[call->op.kind]->backward(cpu, call, error);
}

static void reduce(qd_cpu cpu, qd_reduction reduction, qd_matrix totals, float factor,
                   qd_matrix x) {
    for (size_t row = 0; row < x.rows; row++) {
        const float *values = qd_at(x, row, 0);
        if (reduction == QD_SUM_OF_SQUARES)
            qd_rows_kernels[cpu.isa]->add_squares(totals.data, factor, values, x.cols);
        else
            for (size_t col = 0; col < x.cols; col++)
                totals.data[col] = QD_MAX(totals.data[col], fabsf(values[col]));
    }
}

static void summarize_row(const qd_row_kernels *k, const qd_call *c, size_t row, size_t head) {
    float *logits = qd_head_at(c->in[0], row, head), *summary = qd_head_at(c->in[1], row, head);
    size_t count = c->out.width;
    if (c->op.factor != 0)
        k->cap(logits, c->op.factor, count);
    float largest = k->largest(logits, count);
    summary[QD_BEST_COLUMN] = -1;
    if (largest > summary[QD_LARGEST_LOGIT]) {
        summary[QD_LARGEST_LOGIT] = largest;
        for (size_t i = count; i-- > 0;)
            summary[QD_BEST_COLUMN] = logits[i] == largest ? (float)i : summary[QD_BEST_COLUMN];
    }
    if (summary[QD_WANTED_COLUMN] >= 0)
        summary[QD_WANTED_LOGIT] = logits[(size_t)summary[QD_WANTED_COLUMN]];
    summary[QD_SUM_OF_POWERS] =
        k->exponentiate(qd_head_at(c->out, row, head), 1, logits, summary[QD_LARGEST_LOGIT], count);
}

static bool softmax_tile(qd_cpu cpu, qd_matrix logits, float cap, qd_matrix summary,
                         qd_matrix powers, qd_error *error) {
    qd_call call = {.op.factor = cap,
                    .in = {qd_array_of(logits), qd_array_of(summary)},
                    .out = qd_array_of(powers)};
    return qd_each_head(cpu, &call, summarize_row, error);
}

const qd_device qd_cpu_device = {.allocate = qd_matrix_init,
                                 .release = release,
                                 .map = map,
                                 .unmap = unmap,
                                 .clear = clear,
                                 .forward = forward,
                                 .backward = backward,
                                 .multiply = qd_multiply_in,
                                 .reduce = reduce,
                                 .softmax_tile = softmax_tile};
