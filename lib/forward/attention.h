/* Causal grouped-query attention with RoPE. */
#ifndef QD_FORWARD_ATTENTION_H
#define QD_FORWARD_ATTENTION_H

#include "forward/block.h"
#include "forward/kernels.h"

/* Norms and rotates the queries and keys in `projected`, in place, and fills `inner`. */
bool qd_attend(qd_cpu cpu, const qd_block *block, const qd_activations *a, qd_error *error);

/* ---- Its parts, which the backward pass needs too ---- */

enum { QD_QUERIES_AT_ONCE = 48 };

/* One head's columns of one sequence's rows. */
static inline qd_matrix qd_head_of(const qd_network *n, qd_matrix all, size_t sequence,
                                   size_t head) {
    size_t width = qd_size_of(n, QD_HEAD_WIDTH);
    return qd_submatrix(all, sequence * n->context, head * width, n->context, width);
}

/* Fills `weights`, [some queries, the keys up to the last of them], with how much each of those
 * queries takes of each value. */
void qd_attention_weights(qd_isa isa, const qd_network *network, qd_matrix queries, qd_matrix keys,
                          qd_matrix weights);

#endif
