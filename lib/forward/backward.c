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
    return !gains ||
           qd_each_row(cpu, hidden.rows, unnorm_row,
                       &(unnorming){gains, network->view.hp.norm_epsilon, hidden, gradient}, error);
}

/* ---- The gate ---- */

/* Either activation is x * sigmoid(a x + b x³). */
static void ungate_row(const qd_row_kernels *k, const void *context, size_t row) {
    const backward *b = context;
    const float *gate = qd_at(b->a->parts[0], row, 0), *up = qd_at(b->a->parts[1], row, 0),
                *d_inner = qd_at(b->d->inner, row, 0);
    float *d_gate = qd_at(b->d->parts[0], row, 0), *d_up = qd_at(b->d->parts[1], row, 0);
    bool is_gelu = b->block->network->view.model.arch->activation == QD_GELU;
    float linear = is_gelu ? QD_GELU_A : 1, cubic = is_gelu ? QD_GELU_B : 0;
    for (size_t i = 0; i < b->a->inner.cols; i++)
        d_up[i] = gate[i] * (linear + cubic * gate[i] * gate[i]);
    k->sigmoid(d_up, d_up, b->a->inner.cols);
    for (size_t i = 0; i < b->a->inner.cols; i++) {
        float sigmoid = d_up[i], slope = linear + 3 * cubic * gate[i] * gate[i];
        d_gate[i] = d_inner[i] * up[i] * sigmoid * (1 + gate[i] * slope * (1 - sigmoid));
        d_up[i] = d_inner[i] * gate[i] * sigmoid;
    }
}

/* ---- Attention ---- */

/* A cap on the scores counts as a slope of 1, which is near enough to tell what matters. */
static void unattend_head(const backward *b, size_t sequence, size_t head, size_t kv_head,
                          qd_matrix room) {
    const qd_network *n = b->block->network;
    const qd_row_kernels *k = qd_rows_kernels[b->isa];
    size_t heads = qd_size_of(n, QD_HEADS), kv_heads = qd_size_of(n, QD_KV_HEADS);
    qd_matrix queries = qd_head_of(n, b->a->parts[0], sequence, head, heads),
              keys = qd_head_of(n, b->a->parts[1], sequence, kv_head, kv_heads),
              values = qd_head_of(n, b->a->parts[2], sequence, kv_head, kv_heads),
              d_queries = qd_head_of(n, b->d->parts[0], sequence, head, heads),
              d_keys = qd_head_of(n, b->d->parts[1], sequence, kv_head, kv_heads),
              d_values = qd_head_of(n, b->d->parts[2], sequence, kv_head, kv_heads);
    for (size_t first = 0; first < n->context; first += QD_QUERIES_AT_ONCE) {
        size_t count = QD_MIN(QD_QUERIES_AT_ONCE, n->context - first), seen = first + count;
        qd_matrix weights = qd_matrix_of(room.data, count, seen),
                  d_scores = qd_matrix_of(qd_at(room, QD_QUERIES_AT_ONCE, 0), count, seen);
        qd_matrix d_output =
            qd_rows(qd_head_of(n, b->d->inner, sequence, head, heads), first, count);
        qd_attention_weights(b->isa, b->block, head, queries, keys, weights);
        qd_multiply_here(b->isa, QD_ADD, qd_rows(d_values, 0, seen), qd_transposed(weights),
                         d_output);
        qd_multiply_here(b->isa, QD_SET, d_scores, d_output,
                         qd_transposed(qd_rows(values, 0, seen)));
        for (size_t row = 0; row < count; row++) {
            float *d = qd_at(d_scores, row, 0), *p = qd_at(weights, row, 0),
                  mean = k->dot(d, p, seen);
            k->scale(d, n->view.scalings[QD_SCORE_SCALE], d, p, seen);
            k->add_scaled(d, -mean * n->view.scalings[QD_SCORE_SCALE], p, seen);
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
        qd_matrix gains = b->block->weights[i ? QD_KEY_NORM : QD_QUERY_NORM], d = b->d->parts[i];
        for (size_t col = 0; col < d.cols; col += width)
            qd_rotate(k, b->block, row, qd_at(d, row, col), -1);
        for (size_t col = 0; gains.data && col < d.cols; col += gains.cols)
            unnorm(k, qd_at(b->a->parts[i], row, col), gains.data, n->view.hp.norm_epsilon,
                   qd_at(d, row, col), gains.cols);
    }
}

static bool unattend(qd_cpu cpu, backward *b, qd_error *error) {
    const qd_network *n = b->block->network;
    size_t tokens = b->a->inner.rows;
    for (size_t i = 0; b->block->spec->inputs[i]; i++)
        memset(b->d->projected[i].data, 0, tokens * b->d->projected[i].cols * sizeof(float));
    /* The heads' norms have overwritten their inputs, so those are made again. */
    return qd_for_each(cpu.runner, tokens / n->context * qd_size_of(n, QD_KV_HEADS), unattend_group,
                       b, error) &&
           (!(n->view.hp.features & QD_HEAD_NORMS) ||
            qd_block_project(cpu, b->block, b->a, error)) &&
           qd_each_row(cpu, tokens, unposition_row, b, error);
}

bool qd_has_gradient(const qd_network *n) {
    bool has = !n->view.model.arch->has_layer_norms &&
               !(n->view.hp.features & (QD_GATED_ATTENTION | QD_VALUE_NORMS));
    for (size_t i = 0; i < n->blocks.count; i++)
        has &=
            n->blocks.items[i].kind == QD_ATTENTION || n->blocks.items[i].kind == QD_FEED_FORWARD;
    return has;
}

bool qd_block_backward(qd_cpu cpu, const qd_block *block, qd_matrix hidden, const qd_activations *a,
                       const qd_activations *d, qd_matrix gradient, qd_error *error) {
    const qd_block_spec *spec = block->spec;
    const qd_row_kernels *k = qd_rows_kernels[cpu.isa];
    backward b = {cpu.isa, block, a, d};
    size_t count = gradient.rows * gradient.cols;
    k->scale(d->output.data, block->network->view.scalings[QD_RESIDUAL_SCALE], gradient.data, NULL,
             count);
    const float *last_gains = block->weights[spec->post_norm].data;
    bool ok = (!last_gains || (qd_multiply(cpu, QD_SET, a->output, a->inner,
                                           qd_transposed(block->weights[spec->output]), error) &&
                               qd_rms_norm_backward(cpu, block->network, last_gains, a->output,
                                                    d->output, error))) &&
              qd_multiply(cpu, QD_SET, d->inner, d->output, block->weights[spec->output], error) &&
              (spec->kind == QD_ATTENTION ? unattend(cpu, &b, error)
                                          : qd_each_row(cpu, hidden.rows, ungate_row, &b, error));
    for (size_t i = 0; ok && spec->inputs[i]; i++)
        ok = qd_multiply(cpu, i ? QD_ADD : QD_SET, d->normed, d->projected[i],
                         block->weights[spec->inputs[i]], error);
    if (!ok || !qd_rms_norm_backward(cpu, block->network, block->weights[spec->norm].data, hidden,
                                     d->normed, error))
        return false;
    k->add_scaled(gradient.data, 1, d->normed.data, count);
    return true;
}
