/* The pass that measures what each matrix's errors cost, by the gradient of the text's likelihood.
 *
 * To second order, independent errors e in a matrix's weights cause a KL divergence of
 * 1/2 sum over columns c of mean(e²) * mean over tokens(|g|² x_c²), where x is the matrix's input
 * and g the gradient of its output. Error-correcting rounding leaves of x_c only the part that the
 * columns rounded later cannot predict. */
#ifndef QD_ENGINE_LAYERS_SENSITIVITY_H
#define QD_ENGINE_LAYERS_SENSITIVITY_H

#include "engine/layers/pass.h"
#include "engine/statistics.h"

/* `statistics` has an empty record for each tensor of the checkpoint. Each matrix's gets a
 * sensitivity, and one vector of squares with a mean of 1. The network must have an output layer.
 */
bool qd_measure_sensitivity(const qd_pass *pass, bool corrects, qd_statistics *statistics,
                            qd_error *error);

qd_pass_cost qd_sensitivity_cost(const qd_network *network, size_t tokens);

#endif
