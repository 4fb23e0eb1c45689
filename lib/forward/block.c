#include "forward/block.h"

#include "forward/attention.h"
#include "forward/rows.h"

const qd_block_roles qd_block_table[QD_BLOCK_KINDS] = {
    [QD_ATTENTION] = {.norm = QD_ATTENTION_NORM,
                      .inputs = {QD_QUERY, QD_KEY, QD_VALUE},
                      .head_norms = {QD_QUERY_NORM, QD_KEY_NORM},
                      .inner_width = QD_Q_WIDTH,
                      .output = QD_ATTENTION_OUTPUT},
    [QD_FEED_FORWARD] = {.norm = QD_FFN_NORM,
                         .inputs = {QD_GATE, QD_UP},
                         .inner_width = QD_FFN_WIDTH,
                         .output = QD_DOWN},
};

/* ---- Sizes ---- */

static size_t outputs_of(const qd_network *n, qd_role role) {
    return qd_size_of(n, qd_spec_for(n->model.arch, role, false)->rows);
}

static size_t projected_width(const qd_network *n, qd_block_kind kind) {
    size_t width = 0;
    for (const qd_role *role = qd_block_table[kind].inputs; *role; role++)
        width += outputs_of(n, *role);
    return width;
}

size_t qd_activation_floats(const qd_network *n, qd_block_kind kind) {
    return 2 * qd_size_of(n, QD_WIDTH) + qd_size_of(n, qd_block_table[kind].inner_width) +
           projected_width(n, kind);
}

static qd_matrix take_matrix(float **memory, size_t rows, size_t cols) {
    *memory += rows * cols;
    return qd_matrix_of(*memory - rows * cols, rows, cols);
}

qd_activations qd_activations_in(float *memory, const qd_network *n, qd_block_kind kind,
                                 size_t tokens) {
    const qd_block_roles *roles = &qd_block_table[kind];
    qd_activations a = {0};
    a.normed = take_matrix(&memory, tokens, qd_size_of(n, QD_WIDTH));
    a.output = take_matrix(&memory, tokens, qd_size_of(n, QD_WIDTH));
    a.inner = take_matrix(&memory, tokens, qd_size_of(n, roles->inner_width));
    for (size_t i = 0; roles->inputs[i]; i++)
        a.projected[i] = take_matrix(&memory, tokens, outputs_of(n, roles->inputs[i]));
    return a;
}

double qd_inner_operations(const qd_network *n, qd_block_kind kind) {
    /* A token attends to half the context on average, in two products. */
    size_t attending = kind == QD_ATTENTION ? n->context * qd_size_of(n, QD_Q_WIDTH) : 0;
    return 2 * (double)(qd_size_of(n, QD_WIDTH) * projected_width(n, kind) + attending);
}

double qd_output_operations(const qd_network *n, qd_block_kind kind) {
    return 2 * (double)(qd_size_of(n, QD_WIDTH) * qd_size_of(n, qd_block_table[kind].inner_width));
}

/* ---- The steps ---- */

typedef struct norming {
    const float *gains;
    double epsilon;
    qd_matrix hidden, normed;
} norming;

static void norm_row(const qd_row_kernels *k, const void *context, size_t row) {
    const norming *n = context;
    const float *x = qd_at(n->hidden, row, 0);
    k->scale(qd_at(n->normed, row, 0), qd_inverse_rms(k, x, n->hidden.cols, n->epsilon), x,
             n->gains, n->hidden.cols);
}

bool qd_rms_norm(qd_cpu cpu, const qd_network *network, const float *gains, qd_matrix hidden,
                 qd_matrix normed, qd_error *error) {
    assert(hidden.rows == normed.rows && hidden.cols == normed.cols);
    return qd_each_row(cpu, hidden.rows, norm_row,
                       &(norming){gains, network->hp.norm_epsilon, hidden, normed}, error);
}

bool qd_block_project(qd_cpu cpu, const qd_block *block, const qd_activations *a, qd_error *error) {
    const qd_role *roles = qd_roles_of(block)->inputs;
    for (size_t i = 0; roles[i]; i++) {
        const float *bias = block->biases[roles[i]].data;
        for (size_t row = 0; bias && row < a->normed.rows; row++)
            memcpy(qd_at(a->projected[i], row, 0), bias, a->projected[i].cols * sizeof *bias);
        if (!qd_multiply(cpu, bias ? QD_ADD : QD_SET, a->projected[i], a->normed,
                         qd_transposed(block->weights[roles[i]]), error))
            return false;
    }
    return true;
}

static void gate_row(const qd_row_kernels *k, const void *context, size_t row) {
    const qd_activations *a = context;
    k->gate(qd_at(a->inner, row, 0), qd_at(a->projected[0], row, 0), qd_at(a->projected[1], row, 0),
            a->inner.cols);
}

bool qd_block_inner(qd_cpu cpu, const qd_block *block, qd_matrix hidden, const qd_activations *a,
                    qd_error *error) {
    const float *gains = block->weights[qd_roles_of(block)->norm].data;
    if (!qd_rms_norm(cpu, block->network, gains, hidden, a->normed, error) ||
        !qd_block_project(cpu, block, a, error))
        return false;
    return block->kind == QD_ATTENTION ? qd_attend(cpu, block, a, error)
                                       : qd_each_row(cpu, hidden.rows, gate_row, a, error);
}

typedef struct adding {
    float scale;
    const float *bias;
    qd_matrix output, hidden;
    bool *overflowed;
} adding;

static void add_row(const qd_row_kernels *k, const void *context, size_t row) {
    const adding *a = context;
    float *hidden = qd_at(a->hidden, row, 0);
    k->add_scaled(hidden, a->scale, qd_at(a->output, row, 0), a->hidden.cols);
    if (a->bias)
        k->add_scaled(hidden, a->scale, a->bias, a->hidden.cols);
    if (!isfinite(k->dot(hidden, hidden, a->hidden.cols)))
        __atomic_store_n(a->overflowed, true, __ATOMIC_RELAXED);
}

bool qd_block_output(qd_cpu cpu, const qd_block *block, const qd_activations *a, qd_matrix hidden,
                     qd_error *error) {
    qd_role role = qd_roles_of(block)->output;
    bool overflowed = false;
    adding add = {block->network->scalings[QD_RESIDUAL_SCALE], block->biases[role].data, a->output,
                  hidden, &overflowed};
    return qd_multiply(cpu, QD_SET, a->output, a->inner, qd_transposed(block->weights[role]),
                       error) &&
           qd_each_row(cpu, hidden.rows, add_row, &add, error) &&
           (!overflowed ||
            qd_fail(error, QD_NONFINITE_VALUE,
                    "on this text, the model's values overflow in layer %zu", block->layer));
}
