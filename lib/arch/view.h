/* A described model in quantd's own terms, whichever format it came in. */
#ifndef QD_ARCH_VIEW_H
#define QD_ARCH_VIEW_H

#include "arch/folder/regroup.h"

/* Which key a value head of a DeltaNet has: the heads take turns with the keys, or those of one
 * key are together. */
typedef enum qd_head_order { QD_HEADS_TAKE_TURNS, QD_HEADS_GROUPED } qd_head_order;

typedef struct qd_model_view {
    qd_model model;
    qd_hparams hp;
    /* These are one tensor where they are tied. A model that predicts no tokens has no output. */
    const qd_tensor *embeddings, *output;
    /* Orders that only permute rows and columns stay as the format has them. */
    qd_rope_order rope_order;
    qd_head_order delta_heads;
    /* Each is 1 where the architecture has none, but for the scores' 1 / sqrt(head width). */
    float scalings[QD_SCALING_COUNT];
} qd_model_view;

/* Fails for a model that has no description, or that differs from it. Its tensors may be
 * quantized. The checkpoint must outlive the view. */
bool qd_open_view(qd_model_view *view, const qd_checkpoint *checkpoint, qd_error *error);

/* A matrix as [outputs, inputs], or a vector as one row, and where the checkpoint has it. */
typedef struct qd_weight {
    const qd_tensor *tensor; /* NULL if the layer has none */
    size_t matrix; /* its place in a stack of experts, or 0 if the tensor is all its own */
    size_t rows, cols;
    bool is_transposed; /* it is stored as [inputs, outputs] */
    /* What qd_read_weight() does to the stored values. The first has the rank 0 for nothing. */
    qd_strides order;
    qd_value_map *map;
} qd_weight;

/* `expert` counts only for the roles of experts. Where a gate has no tensor, the first half of the
 * up matrix is that. */
qd_weight qd_weight_of(const qd_model_view *view, qd_role role, bool is_bias, uint64_t layer,
                       size_t expert);

/* ---- rope_table.c ---- */

/* The most values of a head that RoPE turns, in any layer. */
static inline size_t qd_rotated_width(const qd_hparams *hp) {
    return QD_MAX(hp->sizes[QD_ROPE_WIDTH], hp->sizes[QD_GLOBAL_HEAD_WIDTH]);
}

/* Fills `table`, [2, context, rotated width]: for each position, the cosines and then the sines.
 * The second half is for layers with a RoPE of their own. */
bool qd_fill_rope_table(const qd_model_view *view, size_t context, float *table, qd_error *error);

#endif
