/* One block of a model. A layer is two of them, attention and then the feed-forward network, and
 * both take the same three steps:
 *
 *     normed  = rms_norm(hidden)                     [tokens, width]
 *     inner   = attention or gate, of its matrices   [tokens, inner width]
 *     hidden += residual scale * (inner * outputᵀ + bias)
 *
 * The tokens are whole sequences of the network's context, one after another. */
#ifndef QD_FORWARD_BLOCK_H
#define QD_FORWARD_BLOCK_H

#include "forward/network.h"
#include "linalg/matrix.h"

enum { QD_MAX_INPUT_MATRICES = 3 };

typedef enum qd_block_kind { QD_ATTENTION, QD_FEED_FORWARD, QD_BLOCK_KINDS } qd_block_kind;

typedef struct qd_block_roles {
    qd_role norm, output;
    qd_role inputs[QD_MAX_INPUT_MATRICES + 1]; /* these take the normed values; ends with 0 */
    qd_role head_norms[2 + 1];
    qd_size inner_width;
} qd_block_roles;

extern const qd_block_roles qd_block_table[QD_BLOCK_KINDS];

static inline size_t qd_block_count(const qd_network *n) {
    return QD_BLOCK_KINDS * qd_size_of(n, QD_LAYERS);
}

/* A block's tensors as f32, by role: [outputs, inputs], or [1, size]. Those that it lacks have no
 * data. */
typedef struct qd_block {
    const qd_network *network;
    qd_block_kind kind;
    size_t layer;
    qd_matrix weights[QD_ROLE_COUNT], biases[QD_ROLE_COUNT];
} qd_block;

static inline const qd_block_roles *qd_roles_of(const qd_block *block) {
    return &qd_block_table[block->kind];
}

/* Room for the values of one batch of tokens. Each member has the batch's rows. */
typedef struct qd_activations {
    qd_matrix normed, inner;
    qd_matrix projected[QD_MAX_INPUT_MATRICES]; /* the output of each input matrix, with its bias */
    qd_matrix output;                           /* inner * outputᵀ, without the bias */
} qd_activations;

/* Of this kind of block, for each token. */
size_t qd_activation_floats(const qd_network *network, qd_block_kind kind);
/* Lays them out in `memory`, which has `tokens` times that many floats. */
qd_activations qd_activations_in(float *memory, const qd_network *network, qd_block_kind kind,
                                 size_t tokens);

bool qd_rms_norm(qd_cpu cpu, const qd_network *network, const float *gains, qd_matrix hidden,
                 qd_matrix normed, qd_error *error);
/* From `normed` to `projected`. */
bool qd_block_project(qd_cpu cpu, const qd_block *block, const qd_activations *a, qd_error *error);
/* The first two steps, from `hidden` to `normed` and `inner`. */
bool qd_block_inner(qd_cpu cpu, const qd_block *block, qd_matrix hidden, const qd_activations *a,
                    qd_error *error);
/* The third. It fails if the values have grown past what f32 holds. */
bool qd_block_output(qd_cpu cpu, const qd_block *block, const qd_activations *a, qd_matrix hidden,
                     qd_error *error);

/* How many floating-point operations the block's parts take for one token. */
double qd_inner_operations(const qd_network *network, qd_block_kind kind);
double qd_output_operations(const qd_network *network, qd_block_kind kind);

#endif
