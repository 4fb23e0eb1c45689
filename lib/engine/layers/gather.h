/* The pass that gathers statistics of each matrix's inputs, as an importance matrix has them. */
#ifndef QD_ENGINE_LAYERS_GATHER_H
#define QD_ENGINE_LAYERS_GATHER_H

#include "engine/layers/pass.h"
#include "engine/statistics.h"

/* `statistics` has a record for each tensor of the checkpoint. That of each matrix is given the
 * count of its inputs and the sums of their squares, for each expert of a stack. */
bool qd_gather_squares(const qd_pass *pass, qd_statistics *statistics, qd_error *error);
/* The same with their peaks, over all experts of a stack, and with the cache's peak. */
bool qd_gather_peaks(const qd_pass *pass, qd_statistics *statistics, qd_error *error);

qd_pass_cost qd_gathering_cost(const qd_network *network, size_t tokens);

#endif
