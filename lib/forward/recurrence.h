/* Layers that keep a state of fixed size in place of all keys: gated DeltaNet, and Mamba 2. */
#ifndef QD_FORWARD_RECURRENCE_H
#define QD_FORWARD_RECURRENCE_H

#include "forward/block.h"

/* From `projected` to `inner`. */
bool qd_recur(qd_cpu cpu, const qd_block *block, const qd_activations *a, qd_error *error);

#endif
