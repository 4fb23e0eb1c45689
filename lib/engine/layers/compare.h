/* The pass that measures what a quantized model has lost. As llama-perplexity does, it judges only
 * the predictions in the second half of each sequence, which have some context. */
#ifndef QD_ENGINE_LAYERS_COMPARE_H
#define QD_ENGINE_LAYERS_COMPARE_H

#include "engine/layers/pass.h"

/* `other` has the sizes and the context of the pass's network. `layer_errors` has a place for each
 * layer, and `quality` will point to it. */
bool qd_compare(const qd_pass *pass, const qd_network *other, qd_quality *quality,
                double *layer_errors, qd_error *error);

qd_pass_cost qd_comparison_cost(const qd_network *network, size_t tokens);

#endif
