/* The pass that makes an importance matrix. */
#ifndef QD_ENGINE_LAYERS_SQUARES_H
#define QD_ENGINE_LAYERS_SQUARES_H

#include "engine/layers/pass.h"

/* For each matrix of the network, sums the squares of its inputs by column. `squares` has a place
 * for each tensor of the checkpoint. The caller frees what is put there, after a failure too. */
bool qd_gather_squares(const qd_pass *pass, float **squares, qd_error *error);

qd_pass_cost qd_squares_cost(const qd_network *network, size_t tokens);

#endif
