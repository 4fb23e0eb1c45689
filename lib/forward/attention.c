#include "forward/attention.h"

#include "forward/rows.h"

typedef struct attention {
    qd_isa isa;
    const qd_block *block;
    const qd_activations *a;
} attention;

static void position_row(const qd_row_kernels *k, const void *context, size_t row) {
    const attention *at = context;
    const qd_network *n = at->block->network;
    size_t width = qd_size_of(n, QD_HEAD_WIDTH);
    const float *rotations = n->rotations + row % n->context * width;
    for (size_t i = 0; i < 2; i++) { /* the queries, and then the keys */
        const float *gains = at->block->weights[qd_block_table[QD_ATTENTION].head_norms[i]].data;
        for (size_t col = 0; col < at->a->projected[i].cols; col += width) {
            float *head = qd_at(at->a->projected[i], row, col);
            if (gains)
                k->scale(head, qd_inverse_rms(k, head, width, n->hp.norm_epsilon), head, gains,
                         width);
            k->rotate(head, n->rope_order == QD_ROPE_NEIGHBOURS, rotations, 1, width / 2);
        }
    }
}

void qd_attention_weights(qd_isa isa, const qd_network *n, qd_matrix queries, qd_matrix keys,
                          qd_matrix weights) {
    const qd_row_kernels *k = qd_rows_kernels[isa];
    size_t first = weights.cols - weights.rows, window = n->hp.window ? n->hp.window : n->context;
    qd_multiply_here(isa, QD_SET, weights, qd_rows(queries, first, weights.rows),
                     qd_transposed(qd_rows(keys, 0, weights.cols)));
    for (size_t row = 0; row < weights.rows; row++) {
        size_t end = first + row + 1, count = QD_MIN(end, window), start = end - count;
        float *all = qd_at(weights, row, 0), *seen = all + start;
        float sum = k->exponentiate(seen, n->scalings[QD_SCORE_SCALE], seen,
                                    k->largest(seen, count), count);
        k->scale(seen, 1 / sum, seen, NULL, count);
        memset(all, 0, start * sizeof *all);
        memset(all + end, 0, (weights.cols - end) * sizeof *all);
    }
}

static bool attend_head(void *context, size_t index, size_t thread, qd_error *error) {
    (void)thread;
    const attention *at = context;
    const qd_network *n = at->block->network;
    size_t heads = qd_size_of(n, QD_HEADS), sequence = index / heads, head = index % heads;
    size_t kv_head = head / (heads / qd_size_of(n, QD_KV_HEADS));
    qd_matrix queries = qd_head_of(n, at->a->projected[0], sequence, head),
              keys = qd_head_of(n, at->a->projected[1], sequence, kv_head),
              values = qd_head_of(n, at->a->projected[2], sequence, kv_head),
              output = qd_head_of(n, at->a->inner, sequence, head), room;
    if (!qd_matrix_init(&room, QD_QUERIES_AT_ONCE, n->context, error))
        return false;
    for (size_t first = 0; first < n->context; first += QD_QUERIES_AT_ONCE) {
        size_t count = QD_MIN(QD_QUERIES_AT_ONCE, n->context - first);
        qd_matrix weights = qd_matrix_of(room.data, count, first + count);
        qd_attention_weights(at->isa, n, queries, keys, weights);
        qd_multiply_here(at->isa, QD_SET, qd_rows(output, first, count), weights,
                         qd_rows(values, 0, weights.cols));
    }
    free(room.data);
    return true;
}

bool qd_attend(qd_cpu cpu, const qd_block *block, const qd_activations *a, qd_error *error) {
    const qd_network *n = block->network;
    assert(block->kind == QD_ATTENTION && a->inner.rows % n->context == 0);
    attention at = {cpu.isa, block, a};
    return qd_each_row(cpu, a->inner.rows, position_row, &at, error) &&
           qd_for_each(cpu.runner, a->inner.rows / n->context * qd_size_of(n, QD_HEADS),
                       attend_head, &at, error);
}
