#include "forward/backward.h"

#include "forward/attention.h"
#include "forward/rows.h"

typedef struct backward {
    qd_isa isa;
    const qd_block *block;
    const qd_activations *a, *d;
} backward;

/* ---- Norms ---- */

/* With y = r x gains and r = 1 / rms(x):  dx = r g - r^3 x mean(x g), where g = gains dy. */
static void unnorm(const qd_row_kernels *k, const float *x, const float *gains, double epsilon,
                   float *gradient, size_t count) {
    float r = qd_inverse_rms(k, x, count, epsilon);
    k->scale(gradient, r, gradient, gains, count);
    k->add_scaled(gradient, -r * r * k->dot(x, gradient, count) / (float)count, x, count);
}

typedef struct unnorming {
    const float *gains;
    double epsilon;
    qd_matrix hidden, gradient;
} unnorming;

static void unnorm_row(const qd_row_kernels *k, const void *context, size_t row) {
    const unnorming *u = context;
    unnorm(k, qd_at(u->hidden, row, 0), u->gains, u->epsilon, qd_at(u->gradient, row, 0),
           u->hidden.cols);
}

bool qd_rms_norm_backward(qd_cpu cpu, const qd_network *network, const float *gains,
                          qd_matrix hidden, qd_matrix gradient, qd_error *error) {
    return qd_each_row(cpu, hidden.rows, unnorm_row,
                       &(unnorming){gains, network->hp.norm_epsilon, hidden, gradient}, error);
}

/* ---- The gate ---- */

static void ungate_row(const qd_row_kernels *k, const void *context, size_t row) {
    const backward *b = context;
    const float *gate = qd_at(b->a->projected[0], row, 0), *up = qd_at(b->a->projected[1], row, 0),
                *d_inner = qd_at(b->d->inner, row, 0);
    float *d_gate = qd_at(b->d->projected[0], row, 0), *d_up = qd_at(b->d->projected[1], row, 0);
    k->sigmoid(d_up, gate, b->a->inner.cols);
    for (size_t i = 0; i < b->a->inner.cols; i++) {
        float sigmoid = d_up[i];
        d_gate[i] = d_inner[i] * up[i] * sigmoid * (1 + gate[i] * (1 - sigmoid));
        d_up[i] = d_inner[i] * gate[i] * sigmoid;
    }
}

/* ---- Attention ---- */

static void unattend_head(const backward *b, size_t sequence, size_t head, size_t kv_head,
                          qd_matrix room) {
    const qd_network *n = b->block->network;
    const qd_row_kernels *k = qd_rows_kernels[b->isa];
    qd_matrix queries = qd_head_of(n, b->a->projected[0], sequence, head),
              keys = qd_head_of(n, b->a->projected[1], sequence, kv_head),
              values = qd_head_of(n, b->a->projected[2], sequence, kv_head),
              d_queries = qd_head_of(n, b->d->projected[0], sequence, head),
              d_keys = qd_head_of(n, b->d->projected[1], sequence, kv_head),
              d_values = qd_head_of(n, b->d->projected[2], sequence, kv_head);
    for (size_t first = 0; first < n->context; first += QD_QUERIES_AT_ONCE) {
        size_t count = QD_MIN(QD_QUERIES_AT_ONCE, n->context - first), seen = first + count;
        qd_matrix weights = qd_matrix_of(room.data, count, seen),
                  d_scores = qd_matrix_of(qd_at(room, QD_QUERIES_AT_ONCE, 0), count, seen);
        qd_matrix d_output = qd_rows(qd_head_of(n, b->d->inner, sequence, head), first, count);
        qd_attention_weights(b->isa, n, queries, keys, weights);
        qd_multiply_here(b->isa, QD_ADD, qd_rows(d_values, 0, seen), qd_transposed(weights),
                         d_output);
        qd_multiply_here(b->isa, QD_SET, d_scores, d_output,
                         qd_transposed(qd_rows(values, 0, seen)));
        for (size_t row = 0; row < count; row++) {
            float *d = qd_at(d_scores, row, 0), *p = qd_at(weights, row, 0),
                  mean = k->dot(d, p, seen);
            k->scale(d, n->scalings[QD_SCORE_SCALE], d, p, seen);
            k->add_scaled(d, -mean * n->scalings[QD_SCORE_SCALE], p, seen);
        }
        qd_multiply_here(b->isa, QD_SET, qd_rows(d_queries, first, count), d_scores,
                         qd_rows(keys, 0, seen));
        qd_multiply_here(b->isa, QD_ADD, qd_rows(d_keys, 0, seen), qd_transposed(d_scores),
                         qd_rows(queries, first, count));
    }
}

/* The heads that share keys and values add to the same gradients, so one thread takes them all. */
static bool unattend_group(void *context, size_t index, size_t thread, qd_error *error) {
    (void)thread;
    const backward *b = context;
    const qd_network *n = b->block->network;
    size_t kv_heads = qd_size_of(n, QD_KV_HEADS), group = qd_size_of(n, QD_HEADS) / kv_heads,
           kv_head = index % kv_heads;
    qd_matrix room;
    if (!qd_matrix_init(&room, 2 * QD_QUERIES_AT_ONCE, n->context, error))
        return false;
    for (size_t head = kv_head * group; head < (kv_head + 1) * group; head++)
        unattend_head(b, index / kv_heads, head, kv_head, room);
    free(room.data);
    return true;
}

static void unposition_row(const qd_row_kernels *k, const void *context, size_t row) {
    const backward *b = context;
    const qd_network *n = b->block->network;
    size_t width = qd_size_of(n, QD_HEAD_WIDTH);
    for (size_t i = 0; i < 2; i++) { /* the queries, and then the keys */
        const float *gains = b->block->weights[qd_block_table[QD_ATTENTION].head_norms[i]].data;
        for (size_t col = 0; col < b->d->projected[i].cols; col += width) {
            float *gradient = qd_at(b->d->projected[i], row, col);
            k->rotate(gradient, n->rope_order == QD_ROPE_NEIGHBOURS,
                      n->rotations + row % n->context * width, -1, width / 2);
            if (gains)
                unnorm(k, qd_at(b->a->projected[i], row, col), gains, n->hp.norm_epsilon, gradient,
                       width);
        }
    }
}

static bool unattend(qd_cpu cpu, backward *b, qd_error *error) {
    const qd_network *n = b->block->network;
    size_t tokens = b->a->inner.rows;
    for (size_t i = 1; i < QD_MAX_INPUT_MATRICES; i++)
        memset(b->d->projected[i].data, 0, tokens * b->d->projected[i].cols * sizeof(float));
    /* The heads' norms have overwritten their inputs, so those are made again. */
    return qd_for_each(cpu.runner, tokens / n->context * qd_size_of(n, QD_KV_HEADS), unattend_group,
                       b, error) &&
           (!(n->hp.features & QD_HEAD_NORMS) || qd_block_project(cpu, b->block, b->a, error)) &&
           qd_each_row(cpu, tokens, unposition_row, b, error);
}

bool qd_block_backward(qd_cpu cpu, const qd_block *block, qd_matrix hidden, const qd_activations *a,
                       const qd_activations *d, qd_matrix gradient, qd_error *error) {
    const qd_block_roles *roles = qd_roles_of(block);
    const qd_row_kernels *k = qd_rows_kernels[cpu.isa];
    backward b = {cpu.isa, block, a, d};
    size_t count = gradient.rows * gradient.cols;
    k->scale(d->output.data, block->network->scalings[QD_RESIDUAL_SCALE], gradient.data, NULL,
             count);
    bool ok = qd_multiply(cpu, QD_SET, d->inner, d->output, block->weights[roles->output], error) &&
              (block->kind == QD_ATTENTION ? unattend(cpu, &b, error)
                                           : qd_each_row(cpu, hidden.rows, ungate_row, &b, error));
    for (size_t i = 0; ok && roles->inputs[i]; i++)
        ok = qd_multiply(cpu, i ? QD_ADD : QD_SET, d->normed, d->projected[i],
                         block->weights[roles->inputs[i]], error);
    if (!ok || !qd_rms_norm_backward(cpu, block->network, block->weights[roles->norm].data, hidden,
                                     d->normed, error))
        return false;
    k->add_scaled(gradient.data, 1, d->normed.data, count);
    return true;
}
