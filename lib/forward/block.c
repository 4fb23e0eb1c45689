#include "forward/block.h"

#include "forward/attention.h"
#include "forward/recurrence.h"
#include "forward/rows.h"

#define CLAMP_LIMIT 7.0f
#define CLAMPED_SLOPE 1.702f

/* ---- Sizes ---- */

size_t qd_activation_floats(const qd_block_spec *b) {
    return 2 * b->sizes[QD_WIDTH] + b->inner_width + b->projected_width + b->work_width +
           b->carried_width;
}

static qd_matrix take_matrix(float **memory, size_t rows, size_t cols) {
    *memory += rows * cols;
    return qd_matrix_of(*memory - rows * cols, rows, cols);
}

/* Cuts a matrix into parts of these widths, which end with 0. */
static void cut(qd_matrix whole, const size_t *widths, qd_matrix *parts) {
    for (size_t col = 0; *widths; col += *widths++)
        *parts++ = qd_cols(whole, col, *widths);
}

static void find_parts(const qd_block_spec *b, qd_activations *a) {
    size_t queries = b->sizes[QD_Q_WIDTH], keys = b->sizes[QD_KV_WIDTH];
    memcpy(a->parts, a->projected, sizeof a->parts);
    if (b->kind == QD_LATENT_ATTENTION)
        cut(a->work, (size_t[]){queries, queries, b->inner_width, 0}, a->parts);
    else if (b->kind == QD_ATTENTION && b->inputs[0] == QD_FUSED_VALUE)
        cut(a->projected[0], (size_t[]){queries, keys, keys, 0}, a->parts);
    else if (b->carry == QD_TAKES_KEYS)
        cut(a->carried, (size_t[]){keys, keys, 0}, a->parts + 1);
    else if (b->kind == QD_ATTENTION && !b->inputs[2])
        a->parts[2] = a->work;
    else if (b->carry == QD_TAKES_LAYER_INPUT)
        a->parts[1] = a->carried;
    else if (b->kind >= QD_ROUTED_EXPERTS && b->input_widths[0] > b->inner_width)
        cut(a->projected[0], (size_t[]){b->inner_width, b->inner_width, 0}, a->parts);
}

qd_activations qd_activations_in(float *memory, const qd_block_spec *b, size_t tokens) {
    qd_activations a = {0};
    a.normed = take_matrix(&memory, tokens, b->sizes[QD_WIDTH]);
    a.output = take_matrix(&memory, tokens, b->sizes[QD_WIDTH]);
    a.inner = take_matrix(&memory, tokens, b->inner_width);
    for (size_t i = 0; b->inputs[i]; i++)
        a.projected[i] = take_matrix(&memory, tokens, b->input_widths[i]);
    a.work = take_matrix(&memory, tokens, b->work_width);
    a.carried = take_matrix(&memory, tokens, b->carried_width);
    find_parts(b, &a);
    return a;
}

size_t qd_weight_floats(const qd_block_spec *b) {
    const uint64_t *s = b->sizes;
    size_t between =
        b->kind == QD_LATENT_ATTENTION
            ? s[QD_Q_RANK] * s[QD_Q_WIDTH] + s[QD_KV_RANK] * (s[QD_Q_WIDTH] + b->inner_width)
            : 0;
    return s[QD_WIDTH] * (b->projected_width + b->inner_width) + between;
}

double qd_block_operations(const qd_network *n, const qd_block_spec *b) {
    /* A token attends to half the context on average, in two products. */
    size_t mixing = b->kind <= QD_LATENT_ATTENTION ? n->context * b->inner_width
                    : b->kind <= QD_MAMBA          ? 3 * b->sizes[QD_STATE_WIDTH] * b->inner_width
                                                   : 0;
    size_t passes = b->kind == QD_ROUTED_EXPERTS ? b->sizes[QD_ROUTED] : 1;
    return 2 * (double)passes * (double)(qd_weight_floats(b) + mixing);
}

/* ---- The first step ---- */

typedef struct norming {
    qd_gains g;
    double epsilon;
    qd_matrix hidden, normed;
} norming;

static void norm_row(const qd_row_kernels *k, const void *context, size_t row) {
    const norming *n = context;
    const float *x = qd_at(n->hidden, row, 0);
    float *y = qd_at(n->normed, row, 0);
    size_t width = n->hidden.cols;
    if (n->g.bias) {
        double sum = 0;
        for (size_t i = 0; i < width; i++)
            sum += x[i];
        for (size_t i = 0; i < width; i++)
            y[i] = x[i] - (float)(sum / (double)width);
        x = y;
    }
    k->scale(y, n->g.gains ? qd_inverse_rms(k, x, width, n->epsilon) : 1, x, n->g.gains, width);
    if (n->g.bias)
        k->add_scaled(y, 1, n->g.bias, width);
}

bool qd_norm(qd_cpu cpu, const qd_network *network, qd_gains gains, qd_matrix hidden,
             qd_matrix normed, qd_error *error) {
    assert(hidden.rows == normed.rows && hidden.cols == normed.cols);
    return qd_each_row(cpu, hidden.rows, norm_row,
                       &(norming){gains, network->view.hp.norm_epsilon, hidden, normed}, error);
}

/* ---- The second ---- */

/* NULL if the matrix has none. */
static const float *bias_of(const qd_block *block, qd_role role) {
    return block->biases[role].data ? qd_at(block->biases[role], block->expert, 0) : NULL;
}

bool qd_block_project(qd_cpu cpu, const qd_block *block, const qd_activations *a, qd_error *error) {
    const qd_role *roles = block->spec->inputs;
    for (size_t i = 0; roles[i]; i++) {
        const float *bias = bias_of(block, roles[i]);
        for (size_t row = 0; bias && row < a->normed.rows; row++)
            memcpy(qd_at(a->projected[i], row, 0), bias, a->projected[i].cols * sizeof *bias);
        if (!qd_multiply(cpu, bias ? QD_ADD : QD_SET, a->projected[i], a->normed,
                         qd_transposed(block->weights[roles[i]]), error))
            return false;
    }
    return true;
}

typedef struct gating {
    const qd_block *block;
    const qd_activations *a;
} gating;

static void gate_clamped(const qd_row_kernels *k, float *y, const float *gate, const float *up,
                         size_t count) {
    for (size_t i = 0; i < count; i++)
        y[i] = CLAMPED_SLOPE * QD_MIN(gate[i], CLAMP_LIMIT);
    k->sigmoid(y, y, count);
    for (size_t i = 0; i < count; i++)
        y[i] *=
            QD_MIN(gate[i], CLAMP_LIMIT) * (QD_MIN(QD_MAX(up[i], -CLAMP_LIMIT), CLAMP_LIMIT) + 1);
}

static void gate_row(const qd_row_kernels *k, const void *context, size_t row) {
    const gating *g = context;
    const qd_activations *a = g->a;
    qd_activation activation = g->block->network->view.model.arch->activation;
    float *inner = qd_at(a->inner, row, 0);
    const float *gate = qd_at(a->parts[0], row, 0),
                *router = g->block->weights[QD_SHARED_ROUTER].data;
    if (activation == QD_UNGATED_GELU)
        k->gelu_gate(inner, gate, NULL, a->inner.cols);
    else if (activation == QD_CLAMPED_SILU)
        gate_clamped(k, inner, gate, qd_at(a->parts[1], row, 0), a->inner.cols);
    else
        (activation == QD_GELU ? k->gelu_gate : k->gate)(inner, gate, qd_at(a->parts[1], row, 0),
                                                         a->inner.cols);
    if (router) {
        float share = k->dot(qd_at(a->normed, row, 0), router, a->normed.cols);
        k->sigmoid(&share, &share, 1);
        k->scale(inner, share, inner, NULL, a->inner.cols);
    }
}

bool qd_block_inner(qd_cpu cpu, const qd_block *block, qd_matrix hidden, const qd_activations *a,
                    qd_error *error) {
    const qd_block_spec *b = block->spec;
    if (b->carry == QD_KEEPS_INPUT)
        memcpy(a->carried.data, hidden.data, hidden.rows * hidden.cols * sizeof *hidden.data);
    if (!qd_norm(cpu, block->network, qd_gains_of(block, b->norm),
                 b->carry == QD_TAKES_INPUT ? a->carried : hidden, a->normed, error) ||
        !qd_round_as_runtime(cpu, block->of_normed, a->normed, error) ||
        !qd_block_project(cpu, block, a, error))
        return false;
    bool ok = b->kind <= QD_LATENT_ATTENTION ? qd_attend(cpu, block, a, error)
              : b->kind <= QD_MAMBA
                  ? qd_recur(cpu, block, a, error)
                  : qd_each_row(cpu, hidden.rows, gate_row, &(gating){block, a}, error);
    return ok && qd_round_as_runtime(cpu, block->of_inner, a->inner, error);
}

/* ---- The third ---- */

typedef struct adding {
    const qd_block *block;
    const qd_activations *a;
    qd_matrix hidden;
    bool *overflowed;
} adding;

/* Leaves in `experts` the sum of both outputs, each after its own norm. */
static void join_outputs(const qd_row_kernels *k, const qd_block *block, float *experts,
                         const float *dense, size_t width) {
    double epsilon = block->network->view.hp.norm_epsilon;
    k->scale(experts, qd_inverse_rms(k, experts, width, epsilon), experts,
             block->weights[QD_EXPERTS_POST_NORM].data, width);
    float scale = qd_inverse_rms(k, dense, width, epsilon);
    for (size_t i = 0; i < width; i++)
        experts[i] += scale * dense[i] * block->weights[QD_DENSE_POST_NORM].data[i];
}

static void add_row(const qd_row_kernels *k, const void *context, size_t row) {
    const adding *add = context;
    const qd_block *block = add->block;
    size_t width = add->hidden.cols;
    float *hidden = qd_at(add->hidden, row, 0), *output = qd_at(add->a->output, row, 0),
          scale = qd_block_scale(block);
    /* No block has both of the first two. */
    const float *gains = block->weights[block->spec->post_norm].data,
                *bias = bias_of(block, block->spec->output),
                *last = block->weights[QD_LAYER_SCALE].data;
    if (add->a->shares) {
        if (bias)
            k->add_scaled(output, 1, bias, width);
        scale *= add->a->shares[row];
        bias = NULL;
    }
    if (block->spec->carry == QD_TAKES_OUTPUT) {
        join_outputs(k, block, qd_at(add->a->carried, row, 0), output, width);
        output = qd_at(add->a->carried, row, 0);
    }
    if (gains) {
        scale *= qd_inverse_rms(k, output, width, block->network->view.hp.norm_epsilon);
        for (size_t i = 0; i < width; i++)
            hidden[i] += scale * output[i] * gains[i];
    } else {
        k->add_scaled(hidden, scale, output, width);
    }
    if (bias)
        k->add_scaled(hidden, scale, bias, width);
    if (last)
        k->scale(hidden, *last, hidden, NULL, width);
    if (!isfinite(k->dot(hidden, hidden, width)))
        __atomic_store_n(add->overflowed, true, __ATOMIC_RELAXED);
}

bool qd_block_output(qd_cpu cpu, const qd_block *block, const qd_activations *a, qd_matrix hidden,
                     qd_error *error) {
    bool overflowed = false;
    return qd_multiply(cpu, QD_SET, a->output, a->inner,
                       qd_transposed(block->weights[block->spec->output]), error) &&
           qd_each_row(cpu, hidden.rows, add_row, &(adding){block, a, hidden, &overflowed},
                       error) &&
           (!overflowed ||
            qd_fail(error, QD_NONFINITE_VALUE,
                    "on this text, the model's values overflow in layer %zu", block->spec->layer));
}
