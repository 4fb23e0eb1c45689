/* The pass that measures the inputs of each matrix, as an importance matrix does. */
#ifndef QD_ENGINE_LAYERS_SQUARES_H
#define QD_ENGINE_LAYERS_SQUARES_H

#include "engine/layers/pass.h"

/* For each matrix of the network, sums the squares of its inputs by column. `squares` has a place
 * for each tensor of the checkpoint, for the sums of each of its matrices, and after those for how
 * many inputs each has had. The caller frees what is put there, after a failure too. */
bool qd_gather_squares(const qd_pass *pass, float **squares, qd_error *error);

/* The same with the largest magnitude in each column, over all experts of a stack. After those
 * comes the largest key or value that the matrix has led to. */
bool qd_gather_peaks(const qd_pass *pass, float **peaks, qd_error *error);

qd_pass_cost qd_squares_cost(const qd_network *network, size_t tokens);

#endif
