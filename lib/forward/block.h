/* One block of a model. A layer is attention or a recurrence, and then one or more feed-forward
 * blocks. All take the same three steps:
 *
 *     normed  = norm(hidden)                              [tokens, width]
 *     inner   = attention or a gate, of its projections   [tokens, inner width]
 *     hidden += scale * (inner * outputᵀ + bias)
 *
 * Some blocks norm the output, and some have no first norm. A block of experts holds one expert at
 * a time. Otherwise the tokens are whole sequences of the network's context, one after another. */
#ifndef QD_FORWARD_BLOCK_H
#define QD_FORWARD_BLOCK_H

#include "forward/network.h"
#include "forward/runtime.h"

/* A block's tensors as f32, by role: [outputs, inputs], or [1, size]. Those that it lacks have no
 * data. */
typedef struct qd_block {
    const qd_network *network;
    const qd_block_spec *spec;
    qd_matrix weights[QD_ROLE_COUNT], biases[QD_ROLE_COUNT];
    size_t expert; /* whose matrices it holds; the biases have a row for each */
    qd_runtime_rounding of_normed, of_inner, of_keys, of_values;
} qd_block;

static inline float qd_block_scale(const qd_block *block) {
    const float *scalings = block->network->view.scalings;
    return scalings[QD_RESIDUAL_SCALE] *
           (block->spec->kind == QD_ROUTED_EXPERTS ? scalings[QD_ROUTED_SCALE] : 1);
}

/* Room for the values of one batch of tokens. Each member has the batch's rows. */
typedef struct qd_activations {
    qd_matrix normed, inner;
    qd_matrix projected[QD_MAX_INPUT_MATRICES]; /* the output of each input matrix, with its bias */
    qd_matrix work, carried;
    qd_matrix parts[3];  /* views of those three: queries, keys and values, or gate and up */
    qd_matrix output;    /* inner * outputᵀ, without the bias */
    const float *shares; /* NULL, or what each token's output is multiplied by */
} qd_activations;

/* For each token. */
size_t qd_activation_floats(const qd_block_spec *b);
/* Lays them out in `memory`, which has `tokens` times that many floats. */
qd_activations qd_activations_in(float *memory, const qd_block_spec *b, size_t tokens);

/* A norm's weights. Without gains there is no norm. With a bias, it is a layer norm. */
typedef struct qd_gains {
    const float *gains, *bias;
} qd_gains;

static inline qd_gains qd_gains_of(const qd_block *block, qd_role role) {
    return (qd_gains){block->weights[role].data, block->biases[role].data};
}

bool qd_norm(qd_cpu cpu, const qd_network *network, qd_gains gains, qd_matrix hidden,
             qd_matrix normed, qd_error *error);
/* From `normed` to `projected`. */
bool qd_block_project(qd_cpu cpu, const qd_block *block, const qd_activations *a, qd_error *error);
/* The first two steps, from `hidden` to `normed` and `inner`. They leave `output` as it is. The
 * caller fills `carried` if the block takes it, and they fill it if the block keeps its input or
 * its keys. */
bool qd_block_inner(qd_cpu cpu, const qd_block *block, qd_matrix hidden, const qd_activations *a,
                    qd_error *error);
/* The third. It fails if the values have grown past what f32 holds. */
bool qd_block_output(qd_cpu cpu, const qd_block *block, const qd_activations *a, qd_matrix hidden,
                     qd_error *error);

/* The floats of a block's matrices, or of one expert's. */
size_t qd_weight_floats(const qd_block_spec *b);
/* How many floating-point operations the block takes for one token. */
double qd_block_operations(const qd_network *n, const qd_block_spec *b);

#endif
