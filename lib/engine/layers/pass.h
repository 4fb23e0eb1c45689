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
    qd_precision precision; /* of the products that take a row for each token */
    qd_source source;       /* these two are the scratch file */
    qd_sink sink;
    uint64_t scratch; /* where this pass's part of it begins */
    /* Told which layer is being worked on, and what share of the pass is done. The output layer
     * comes after the last. */
    bool (*report)(void *context, size_t layer, double share, qd_error *error);
    void *context;
} qd_pass;

static inline qd_cpu qd_cpu_for(const qd_pass *pass) {
    qd_cpu cpu = qd_cpu_of(pass->engine);
    cpu.precision = pass->precision;
    return cpu;
}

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

/* Where one model's states are before a block and after it, and what its blocks carry. */
typedef struct qd_places {
    uint64_t from, to, carried;
} qd_places;

/* A stream is room for one model's states, which blocks change in place, and for what they carry.
 */
static inline uint64_t qd_stream_bytes(const qd_network *n, size_t tokens) {
    return qd_states_bytes(tokens, qd_size_of(n, QD_WIDTH) + n->blocks.carried_width);
}

static inline qd_places qd_stream_at(const qd_pass *pass, size_t index) {
    uint64_t start = index * qd_stream_bytes(pass->network, pass->sequences.tokens);
    return (qd_places){
        start, start,
        start + qd_states_bytes(pass->sequences.tokens, qd_size_of(pass->network, QD_WIDTH))};
}

static inline uint64_t qd_carried_at(const qd_pass *pass, const qd_block_spec *spec, qd_places at) {
    return at.carried + qd_states_bytes(pass->sequences.tokens, spec->carried_at);
}

/* Loads a batch's states before the block, and what the block takes beside them. */
bool qd_load_inputs(const qd_pass *pass, const qd_block_spec *spec, qd_places at, size_t first,
                    qd_matrix hidden, const qd_activations *a, qd_error *error);
/* That, the block's first two steps, and storing what it keeps. */
bool qd_run_inner(const qd_pass *pass, const qd_block *block, qd_places at, size_t first,
                  qd_matrix hidden, const qd_activations *a, qd_error *error);
/* Runs one batch through a whole block. Its states are also left in `batch->hidden`, and what led
 * to them in `*a`. */
bool qd_run_block(const qd_pass *pass, const qd_block *block, const qd_batch *batch, size_t first,
                  qd_places at, qd_activations *a, qd_error *error);

/* ---- Weights ---- */

/* Block `index`, with all but its input and output matrices. It is to be freed after a failure too.
 */
bool qd_block_open(qd_engine *engine, const qd_network *network, size_t index, qd_block *block,
                   qd_error *error);
bool qd_block_load_inputs(qd_engine *engine, qd_block *block, qd_error *error);
bool qd_block_load_output(qd_engine *engine, qd_block *block, qd_error *error);
/* All three. */
bool qd_block_load(qd_engine *engine, const qd_network *network, size_t index, qd_block *block,
                   qd_error *error);
/* A block that has only the norm before the output layer. */
bool qd_block_open_last(qd_engine *engine, const qd_network *network, qd_block *block,
                        qd_error *error);
void qd_block_free(qd_block *block);

/* The whole of a tensor. The caller frees its data, after a failure too. */
bool qd_load_tensor(qd_engine *engine, const qd_tensor *tensor, qd_matrix *values, qd_error *error);

/* Of the largest block. */
uint64_t qd_block_bytes(const qd_network *network);
/* The most inputs that a matrix has. */
size_t qd_widest_input(const qd_network *network);
/* To run one token through all the layers. */
double qd_forward_operations(const qd_network *network);

/* In a tensor: one for each expert, or else one. */
static inline size_t qd_matrices_in(const qd_layout *layout) {
    return layout->shape.rank == 3 ? layout->shape.dims[0] : 1;
}

/* The place of one of a network's tensors in its checkpoint. */
static inline size_t qd_index_of(const qd_network *network, const qd_tensor *tensor) {
    return (size_t)(tensor - qd_tensor_at(network->view.model.checkpoint, 0));
}

#endif
