/* The pass that writes text. All sequences take each position together, so the model is read once
 * for each. A block's KV cache, or the state of its recurrence, waits in the scratch file. */
#ifndef QD_ENGINE_LAYERS_GENERATE_H
#define QD_ENGINE_LAYERS_GENERATE_H

#include "engine/layers/pass.h"

/* Each of the pass's sequences begins with a prompt of its length in `prompts`, which is at least
 * 1. `written` gets the sequences, with the likeliest token at each position after their prompts.
 * The network must have an output layer. */
bool qd_generate(const qd_pass *pass, const size_t *prompts, uint32_t *written, qd_error *error);

qd_pass_cost qd_generation_cost(const qd_network *network, size_t tokens);

#endif
