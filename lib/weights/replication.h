/* PEFT's `layer_replication`, which builds a deeper model from ranges of the base's layers. */
#ifndef QD_WEIGHTS_REPLICATION_H
#define QD_WEIGHTS_REPLICATION_H

#include "formats/checkpoint.h"

/* `ranges` is a list of [first, end], or NULL. The result lies in the arena, and points into
 * `base`. */
const qd_checkpoint *qd_replicate_layers(const qd_checkpoint *base, const json_t *ranges,
                                         qd_arena *arena, qd_error *error);

#endif
