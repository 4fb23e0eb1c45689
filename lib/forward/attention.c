#include "forward/attention.h"

#include "core/portable_math.h"
#include "forward/rows.h"

typedef struct attention {
    qd_isa isa;
    const qd_block *block;
    const qd_activations *a;
} attention;

static void norm_in_place(const qd_row_kernels *k, const qd_block *block, float *x,
                          const float *gains, size_t count) {
    k->scale(x, qd_inverse_rms(k, x, count, block->network->view.hp.norm_epsilon), x, gains, count);
}

/* ---- Queries, keys and values from the projections ---- */

/* A norm is over one head, or over all. A head's query may be followed by its gate. */
static void position_heads(const qd_row_kernels *k, const qd_block *block, qd_matrix all,
                           size_t row, size_t heads, qd_role norm) {
    qd_matrix gains = block->weights[norm];
    float *start = qd_at(all, row, 0), *end = start + all.cols;
    size_t step = all.cols / heads;
    for (float *x = start; gains.data && x < end; x += QD_MAX(gains.cols, step))
        norm_in_place(k, block, x, gains.data, gains.cols);
    for (float *head = start; head < end; head += step)
        qd_rotate(k, block, row, head, 1);
}

static void position_row(const qd_row_kernels *k, const void *context, size_t row) {
    const attention *at = context;
    const qd_network *n = at->block->network;
    const qd_block_spec *b = at->block->spec;
    const qd_matrix *parts = at->a->parts;
    float *queries = qd_at(parts[0], row, 0), *keys = qd_at(parts[1], row, 0),
          *values = qd_at(parts[2], row, 0);
    size_t width = parts[1].cols, head_width = b->sizes[QD_HEAD_WIDTH];
    position_heads(k, at->block, parts[0], row, b->sizes[QD_HEADS], QD_QUERY_NORM);
    if (n->view.hp.query_growth != 0) {
        double laps = floor((double)(row % n->context) / n->view.hp.rope.original_context);
        k->scale(queries, (float)(1 + n->view.hp.query_growth * qd_log(1 + laps)), queries, NULL,
                 parts[0].cols);
    }
    if (b->carry == QD_TAKES_KEYS)
        return;
    if (b->features & QD_KEYS_ARE_VALUES)
        memcpy(values, keys, width * sizeof *keys);
    for (size_t col = 0; b->features & QD_VALUE_NORMS && col < width; col += head_width)
        norm_in_place(k, at->block, values + col, NULL, head_width);
    position_heads(k, at->block, parts[1], row, b->sizes[QD_KV_HEADS], QD_KEY_NORM);
    if (b->carry == QD_KEEPS_KEYS) {
        memcpy(qd_at(at->a->carried, row, 0), keys, width * sizeof *keys);
        memcpy(qd_at(at->a->carried, row, width), values, width * sizeof *values);
    }
}

/* ---- Or from a latent. RoPE turns the end of each head, which all keys share. ---- */

static void norm_latent_row(const qd_row_kernels *k, const void *context, size_t row) {
    const attention *at = context;
    const uint64_t *s = at->block->spec->sizes;
    float *queries = qd_at(at->a->projected[0], row, 0),
          *latent = qd_at(at->a->projected[1], row, 0);
    if (s[QD_Q_RANK])
        norm_in_place(k, at->block, queries, at->block->weights[QD_QUERY_RANK_NORM].data,
                      s[QD_Q_RANK]);
    else
        memcpy(qd_at(at->a->parts[0], row, 0), queries, s[QD_Q_WIDTH] * sizeof *queries);
    norm_in_place(k, at->block, latent, at->block->weights[QD_LATENT_NORM].data, s[QD_KV_RANK]);
    qd_rotate(k, at->block, row, latent + s[QD_KV_RANK], 1);
}

static void position_latent_row(const qd_row_kernels *k, const void *context, size_t row) {
    const attention *at = context;
    const uint64_t *s = at->block->spec->sizes;
    for (size_t col = s[QD_UNTURNED_WIDTH]; col < s[QD_Q_WIDTH]; col += s[QD_HEAD_WIDTH]) {
        qd_rotate(k, at->block, row, qd_at(at->a->parts[0], row, col), 1);
        memcpy(qd_at(at->a->parts[1], row, col), qd_at(at->a->projected[1], row, s[QD_KV_RANK]),
               s[QD_ROPE_WIDTH] * sizeof(float));
    }
}

static bool expand_latent(qd_cpu cpu, const attention *at, qd_error *error) {
    const qd_activations *a = at->a;
    const qd_matrix *weights = at->block->weights;
    const uint64_t *s = at->block->spec->sizes;
    size_t rank = s[QD_KV_RANK], unturned = s[QD_UNTURNED_WIDTH];
    qd_matrix latent = qd_cols(a->projected[1], 0, rank);
    bool ok =
        qd_each_row(cpu, latent.rows, norm_latent_row, at, error) &&
        (!s[QD_Q_RANK] || qd_multiply(cpu, QD_SET, a->parts[0], a->projected[0],
                                      qd_transposed(weights[QD_QUERY_UP]), error)) &&
        qd_multiply(cpu, QD_SET, a->parts[2], latent,
                    qd_transposed(qd_matrix_of(weights[QD_VALUE_UP].data, a->parts[2].cols, rank)),
                    error);
    for (size_t head = 0; ok && head < s[QD_HEADS]; head++)
        ok = qd_multiply(
            cpu, QD_SET, qd_cols(a->parts[1], head * s[QD_HEAD_WIDTH], unturned), latent,
            qd_matrix_of(weights[QD_KEY_UP].data + head * rank * unturned, rank, unturned), error);
    return ok && qd_each_row(cpu, latent.rows, position_latent_row, at, error);
}

/* ---- Attending ---- */

void qd_attention_weights(qd_isa isa, const qd_block *block, size_t head, qd_matrix queries,
                          qd_matrix keys, qd_matrix weights) {
    const qd_network *n = block->network;
    const qd_row_kernels *k = qd_rows_kernels[isa];
    const float *sinks = block->weights[QD_SINKS].data, scale = n->view.scalings[QD_SCORE_SCALE];
    size_t first = weights.cols - weights.rows, window = qd_window_of(n, block->spec);
    qd_multiply_here(isa, QD_SET, weights, qd_submatrix(queries, first, 0, weights.rows, keys.cols),
                     qd_transposed(qd_rows(keys, 0, weights.cols)));
    for (size_t row = 0; row < weights.rows; row++) {
        size_t end = first + row + 1, count = window ? QD_MIN(end, window) : end,
               start = end - count;
        float *all = qd_at(weights, row, 0), *seen = all + start;
        if (n->view.hp.score_cap != 0)
            k->cap(seen, (float)n->view.hp.score_cap / scale, count);
        float largest = k->largest(seen, count),
              sum = k->exponentiate(seen, scale, seen, largest, count), sunk;
        if (sinks)
            sum += k->exponentiate(&sunk, 1, &sinks[head], scale * largest, 1);
        k->scale(seen, 1 / sum, seen, NULL, count);
        memset(all, 0, start * sizeof *all);
        memset(all + end, 0, (weights.cols - end) * sizeof *all);
    }
}

static bool attend_head(void *context, size_t index, size_t thread, qd_error *error) {
    (void)thread;
    const attention *at = context;
    const qd_network *n = at->block->network;
    const qd_block_spec *b = at->block->spec;
    size_t heads = b->sizes[QD_HEADS], kv_heads = b->sizes[QD_KV_HEADS], sequence = index / heads,
           head = index % heads, kv_head = head / (heads / kv_heads);
    qd_matrix queries = qd_head_of(n, at->a->parts[0], sequence, head, heads),
              keys = qd_head_of(n, at->a->parts[1], sequence, kv_head, kv_heads),
              values = qd_head_of(n, at->a->parts[2], sequence, kv_head, kv_heads),
              output = qd_head_of(n, at->a->inner, sequence, head, heads), room;
    if (!qd_matrix_init(&room, QD_QUERIES_AT_ONCE, n->context, error))
        return false;
    for (size_t first = 0; first < n->context; first += QD_QUERIES_AT_ONCE) {
        size_t count = QD_MIN(QD_QUERIES_AT_ONCE, n->context - first);
        qd_matrix weights = qd_matrix_of(room.data, count, first + count);
        qd_attention_weights(at->isa, at->block, head, queries, keys, weights);
        qd_multiply_here(at->isa, QD_SET, qd_rows(output, first, count), weights,
                         qd_rows(values, 0, weights.cols));
    }
    free(room.data);
    const qd_row_kernels *k = qd_rows_kernels[at->isa];
    for (size_t row = 0; b->features & QD_GATED_ATTENTION && row < n->context; row++) {
        float *gate = qd_at(queries, row, keys.cols);
        k->sigmoid(gate, gate, output.cols);
        k->scale(qd_at(output, row, 0), 1, qd_at(output, row, 0), gate, output.cols);
    }
    return true;
}

bool qd_attend(qd_cpu cpu, const qd_block *block, const qd_activations *a, qd_error *error) {
    size_t context = block->network->context;
    assert(a->inner.rows % context == 0);
    attention at = {cpu.isa, block, a};
    return (block->spec->kind == QD_LATENT_ATTENTION
                ? expand_latent(cpu, &at, error)
                : qd_each_row(cpu, a->inner.rows, position_row, &at, error)) &&
           qd_round_as_runtime(cpu, block->of_keys, a->parts[1], error) &&
           qd_round_as_runtime(cpu, block->of_values, a->parts[2], error) &&
           qd_for_each(cpu.runner, a->inner.rows / context * block->spec->sizes[QD_HEADS],
                       attend_head, &at, error);
}
