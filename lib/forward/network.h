/* A described model, made ready to run on whole sequences of one length. There is no sampling and
 * no cache of keys. The network holds no weights: its caller loads those of one block at a time. */
#ifndef QD_FORWARD_NETWORK_H
#define QD_FORWARD_NETWORK_H

#include "arch/view.h"
#include "forward/blocks.h"

typedef struct qd_network {
    qd_model_view view;
    qd_blocks blocks;

    size_t context;
    /* [2, context, rotated width]: for each position, the cosines and then the sines. The second
     * table is for layers with a RoPE of their own. */
    float *rotations;
    size_t rotated_width; /* the largest of any layer */
} qd_network;

/* Fails for a model that has no description, or that differs from it. Its tensors may be
 * quantized. The checkpoint must outlive the network. */
bool qd_network_init(qd_network *network, const qd_checkpoint *checkpoint, qd_error *error);
/* Call it once, before the network runs. */
bool qd_network_set_context(qd_network *network, size_t context, qd_error *error);
void qd_network_free(qd_network *network);

static inline size_t qd_size_of(const qd_network *network, qd_size size) {
    return network->view.hp.sizes[size];
}

/* Whether the tensor is one of the input or output matrices of a block. */
bool qd_is_block_matrix(const qd_network *network, const qd_tensor *tensor);

/* How many tokens a block looks back, or 0 for all. */
static inline size_t qd_window_of(const qd_network *n, const qd_block_spec *spec) {
    return spec->features & QD_GLOBAL ? 0 : n->view.hp.window;
}

/* NULL for a block without RoPE. */
static inline const float *qd_rotations_at(const qd_network *n, const qd_block_spec *spec,
                                           size_t position) {
    bool is_local = n->view.hp.local_theta != 0 && qd_window_of(n, spec);
    return spec->features & QD_UNROTATED
               ? NULL
               : n->rotations + (is_local * n->context + position) * n->rotated_width;
}

#endif
