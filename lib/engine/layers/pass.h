/* What the passes over a model's layers share. A pass holds the weights of one block at a time, and
 * runs the tokens through it in batches. The hidden states of all tokens wait in a scratch file, so
 * memory grows with neither the layers nor the tokens. */
#ifndef QD_ENGINE_LAYERS_PASS_H
#define QD_ENGINE_LAYERS_PASS_H

#include "engine/rows.h"
#include "forward/block.h"

/* Whole sequences of the network's context, one after another. */
typedef struct qd_sequences {
    const uint32_t *ids;
    size_t tokens;
} qd_sequences;

/* What a pass needs, as worked out before it runs. */
typedef struct qd_pass_cost {
    double operations;
    uint64_t memory_bytes, scratch_bytes;
} qd_pass_cost;

typedef struct qd_pass {
    qd_engine *engine;
    const qd_network *network;
    qd_sequences sequences;
    qd_source source; /* these two are the scratch file */
    qd_sink sink;
    uint64_t scratch; /* where this pass's part of it begins */
    /* Told which layer is being worked on, and what share of the pass is done. The output layer
     * comes after the last. */
    bool (*report)(void *context, size_t layer, double share, qd_error *error);
    void *context;
} qd_pass;

/* ---- Batches ---- */

/* It depends on nothing but the context, since it sets the order of sums. */
size_t qd_batch_tokens(const qd_network *network);

static inline size_t qd_batch_at(const qd_pass *pass, size_t first) {
    return QD_MIN(qd_batch_tokens(pass->network), pass->sequences.tokens - first);
}

/* The memory of one batch. */
typedef struct qd_batch {
    qd_matrix hidden, other; /* [tokens, width]; the second is for a second model's states */
    float *activations;
} qd_batch;

/* It is to be freed after a failure too. */
bool qd_batch_init(qd_batch *batch, const qd_network *network, qd_error *error);
void qd_batch_free(qd_batch *batch);
uint64_t qd_batch_bytes(const qd_network *network);

/* ---- States: a row of floats for each token, at some offset of the pass's scratch ---- */

static inline uint64_t qd_states_bytes(size_t tokens, size_t width) {
    return tokens * width * sizeof(float);
}

bool qd_load_states(const qd_pass *pass, uint64_t offset, size_t first, qd_matrix rows,
                    qd_error *error);
bool qd_store_states(const qd_pass *pass, uint64_t offset, size_t first, qd_matrix rows,
                     qd_error *error);

/* Stores the embeddings of all tokens, as `network` has them. */
bool qd_embed(const qd_pass *pass, const qd_network *network, uint64_t offset, qd_error *error);

/* Runs one batch through a block, from the states at `from` to those at `to`. They are left in
 * `batch->hidden`, and what led to them in `*a`. */
bool qd_run_block(const qd_pass *pass, const qd_block *block, const qd_batch *batch, size_t first,
                  uint64_t from, uint64_t to, qd_activations *a, qd_error *error);

/* ---- Weights ---- */

/* Block `index`, with only its norms and biases. It is to be freed after a failure too. */
bool qd_block_open(qd_engine *engine, const qd_network *network, size_t index, qd_block *block,
                   qd_error *error);
bool qd_block_load_inputs(qd_engine *engine, qd_block *block, qd_error *error);
bool qd_block_load_output(qd_engine *engine, qd_block *block, qd_error *error);
/* All three. */
bool qd_block_load(qd_engine *engine, const qd_network *network, size_t index, qd_block *block,
                   qd_error *error);
void qd_block_free(qd_block *block);

/* The whole of a tensor. The caller frees its data, after a failure too. */
bool qd_load_tensor(qd_engine *engine, const qd_tensor *tensor, qd_matrix *values, qd_error *error);

/* Of the larger kind of block. */
uint64_t qd_block_bytes(const qd_network *network);
/* To run one token through all the layers. */
double qd_forward_operations(const qd_network *network);

/* The place of one of a network's tensors in its checkpoint. */
static inline size_t qd_index_of(const qd_network *network, const qd_tensor *tensor) {
    return (size_t)(tensor - qd_tensor_at(network->model.checkpoint, 0));
}

#endif
