/* Causal attention with RoPE: with grouped queries, or from a latent. */
#ifndef QD_FORWARD_ATTENTION_H
#define QD_FORWARD_ATTENTION_H

#include "forward/block.h"
#include "forward/kernels.h"

/* Norms and rotates the queries and keys in `parts`, in place, and fills `inner`. */
bool qd_attend(qd_cpu cpu, const qd_block *block, const qd_activations *a, qd_error *error);

/* ---- Its parts, which the backward pass needs too ---- */

enum { QD_QUERIES_AT_ONCE = 48 };

/* One head's columns of one sequence's rows. */
static inline qd_matrix qd_head_of(const qd_network *n, qd_matrix all, size_t sequence, size_t head,
                                   size_t heads) {
    size_t width = all.cols / heads;
    return qd_submatrix(all, sequence * n->context, head * width, n->context, width);
}

/* Turns the part of a head that RoPE takes. A `direction` of -1 turns it back. */
static inline void qd_rotate(const qd_row_kernels *k, const qd_block *block, size_t row,
                             float *part, float direction) {
    const qd_network *n = block->network;
    const float *rotations = qd_rotations_at(n, block->spec, row % n->context);
    if (rotations)
        k->rotate(part, n->view.rope_order == QD_ROPE_NEIGHBOURS, rotations, direction,
                  block->spec->sizes[QD_ROPE_WIDTH] / 2);
}

/* Fills `weights`, [some queries, the keys up to the last of them], with how much each of those
 * queries takes of each value. */
void qd_attention_weights(qd_isa isa, const qd_block *block, size_t head, qd_matrix queries,
                          qd_matrix keys, qd_matrix weights);

#endif
