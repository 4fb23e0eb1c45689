/* The gradient of a block, which tells how much each of its values matters to what comes after. */
#ifndef QD_FORWARD_BACKWARD_H
#define QD_FORWARD_BACKWARD_H

#include "forward/block.h"

/* Only plain attention and gated feed-forward blocks, with RMS norms, have one here. */
bool qd_has_gradient(const qd_network *network);

/* `hidden` is the block's input, and `a` is as qd_block_inner() left it. `gradient` comes as that
 * of the block's output, and is left as that of its input. `d` gets the gradient of each member of
 * `a`, whose `projected` is overwritten. */
bool qd_block_backward(qd_cpu cpu, const qd_block *block, qd_matrix hidden, const qd_activations *a,
                       const qd_activations *d, qd_matrix gradient, qd_error *error);

/* Turns `gradient` from that of an RMS norm's output into that of its input. */
bool qd_rms_norm_backward(qd_cpu cpu, const qd_network *network, const float *gains,
                          qd_matrix hidden, qd_matrix gradient, qd_error *error);

#endif
