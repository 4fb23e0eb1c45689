/* The blocks that a model's layers are made of, as its description and its sizes give them. */
#ifndef QD_FORWARD_BLOCKS_H
#define QD_FORWARD_BLOCKS_H

#include "arch/hparams.h"

enum { QD_MAX_INPUT_MATRICES = 4, QD_MAX_SMALL_TENSORS = 5 };

/* In their order in a layer, which has one of the first four. */
typedef enum qd_block_kind {
    QD_ATTENTION,
    QD_LATENT_ATTENTION,
    QD_DELTA_NET,
    QD_MAMBA,
    QD_ROUTED_EXPERTS,
    QD_FEED_FORWARD,
    QD_SHARED_EXPERT,
    QD_LAYER_INPUT,
    QD_BLOCK_KINDS
} qd_block_kind;

/* Beside the hidden state, a block may keep values of each token for a later one, or take them. */
typedef enum qd_carry {
    QD_CARRIES_NOTHING,
    QD_KEEPS_INPUT,
    QD_KEEPS_KEYS,   /* and values */
    QD_KEEPS_OUTPUT, /* which is then not added to the hidden state */
    QD_TAKES_INPUT,  /* in place of the hidden state */
    QD_TAKES_KEYS,
    QD_TAKES_OUTPUT,
    QD_TAKES_LAYER_INPUT, /* which was made with the embeddings */
} qd_carry;

/* Each list of roles ends with 0. A role is 0 or left out if the block lacks that tensor. */
typedef struct qd_block_spec {
    qd_block_kind kind;
    qd_role norm, output, post_norm;
    qd_role inputs[QD_MAX_INPUT_MATRICES + 1]; /* these take the normed values */
    qd_role small[QD_MAX_SMALL_TENSORS + 1];   /* all else that it needs */

    size_t layer;
    bool ends_layer;
    unsigned features;
    uint64_t sizes[QD_SIZE_COUNT];
    /* In floats for each token. */
    size_t input_widths[QD_MAX_INPUT_MATRICES], projected_width, inner_width, work_width;
    qd_carry carry;
    size_t carried_at, carried_width; /* its place among all that is carried */
} qd_block_spec;

static inline bool qd_takes_carried(const qd_block_spec *spec) {
    return spec->carry >= QD_TAKES_INPUT;
}

static inline bool qd_keeps_carried(const qd_block_spec *spec) {
    return spec->carry && !qd_takes_carried(spec);
}

typedef struct qd_blocks {
    qd_block_spec *items;
    size_t count;
    size_t carried_width; /* of all */
} qd_blocks;

/* The caller frees `items`. */
bool qd_list_blocks(const qd_arch *arch, const qd_hparams *hp, qd_blocks *blocks, qd_error *error);

#endif
