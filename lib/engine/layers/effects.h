/* The pass that measures what each matrix's errors cost, by the gradient of the text's likelihood.
 *
 * To second order, independent errors e in a matrix's weights cause a KL divergence of
 * 1/2 sum over columns c of mean(e²) * mean over tokens(|g|² x_c²), where x is the matrix's input
 * and g the gradient of its output. Error-correcting rounding leaves of x_c only the part that the
 * columns rounded later cannot predict. */
#ifndef QD_ENGINE_LAYERS_EFFECTS_H
#define QD_ENGINE_LAYERS_EFFECTS_H

#include "engine/layers/pass.h"

/* The KL divergence is `cost` times the mean squared error, with its columns weighted. */
typedef struct qd_effect {
    double cost;
    float *weights; /* one for each column, with a mean of 1; NULL if nothing was measured */
} qd_effect;

/* `effects` has a place for each tensor of the checkpoint. The caller frees their weights, after a
 * failure too. The network must have an output layer. */
bool qd_measure_effects(const qd_pass *pass, bool corrects, qd_effect *effects, qd_error *error);

qd_pass_cost qd_effects_cost(const qd_network *network, size_t tokens);

#endif
