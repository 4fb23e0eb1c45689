/* From tokens to the states before the first block. */
#ifndef QD_ENGINE_LAYERS_EMBED_H
#define QD_ENGINE_LAYERS_EMBED_H

#include "engine/layers/pass.h"

/* Stores them at `at.from`, and any inputs of the layers among what is carried. `table` stands for
 * the network's embeddings. */
bool qd_embed(const qd_pass *pass, const qd_network *network, const qd_tensor *table,
              const qd_batch *batch, qd_places at, qd_error *error);

#endif
