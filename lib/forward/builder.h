/* Writing a graph, op by op. A step whose weights the layer lacks adds nothing, so one sequence of
 * steps serves every description that has some of them. */
#ifndef QD_FORWARD_BUILDER_H
#define QD_FORWARD_BUILDER_H

#include "arch/view.h"
#include "forward/graph.h"

/* The graph is to be freed after a failure too. */
bool qd_build_graph(const qd_model_view *view, qd_graph *graph, qd_error *error);

typedef struct qd_builder {
    const qd_model_view *view;
    qd_graph *graph;
    qd_error *error;
    bool failed; /* after which the steps go on, and add nothing */

    size_t layer;
    unsigned features;
    uint64_t sizes[QD_SIZE_COUNT];
    qd_block block; /* the open one */
    qd_operand hidden;
    qd_operand kept_keys[2]
                        [2]; /* the latest keys and values, of layers with and without a window */
} qd_builder;

/* ---- Operands ---- */

static inline qd_operand qd_columns(qd_operand x, size_t first, size_t count) {
    return (qd_operand){x.value, x.col + (uint32_t)first, 1, (uint32_t)count, (uint32_t)count};
}

static inline qd_operand qd_as_heads(qd_operand x, size_t heads) {
    assert((uint32_t)heads);
    uint32_t width = x.heads * x.width / (uint32_t)heads;
    return (qd_operand){x.value, x.col, (uint32_t)heads, width, width};
}

/* The same columns of each head. */
static inline qd_operand qd_of_each_head(qd_operand x, size_t first, size_t count) {
    return (qd_operand){x.value, x.col + (uint32_t)first, x.heads, (uint32_t)count, x.head_step};
}

qd_operand qd_new_value(qd_builder *b, qd_value value);

static inline qd_operand qd_new_computed(qd_builder *b, size_t width) {
    return qd_new_value(b, (qd_value){QD_COMPUTED, .width = width});
}

bool qd_has_weight(const qd_builder *b, qd_role role);
/* These are none where the layer lacks them. */
qd_operand qd_matrix_weights(qd_builder *b, qd_role role);
qd_operand qd_vector_weights(qd_builder *b, qd_role role);
qd_operand qd_bias_weights(qd_builder *b, qd_role role);

/* ---- Blocks ---- */

/* Closes the open block, and opens another. */
void qd_next_block(qd_builder *b);
/* Carries the value as far as the open block. */
uint32_t qd_carry(qd_builder *b, qd_operand x);

/* ---- Ops. Each returns its output. ---- */

/* Without an `out`, the node gets a new value of the shape of its first input. */
qd_operand qd_emit(qd_builder *b, qd_node node);
qd_operand qd_emit_add(qd_builder *b, qd_operand x, float factor, qd_operand y);
qd_operand qd_emit_multiply(qd_builder *b, float factor, qd_operand x, qd_operand y);
qd_operand qd_emit_activation(qd_builder *b, qd_function function, qd_operand x, qd_operand up);
/* Of each head, with the model's kind of norm. */
qd_operand qd_emit_norm_with(qd_builder *b, qd_operand x, qd_operand gains, qd_operand bias);
qd_operand qd_emit_norm(qd_builder *b, qd_operand x, qd_role role);
/* With a matrix that stays in floats. */
qd_operand qd_emit_matmul(qd_builder *b, qd_op op, qd_operand x, qd_operand weights);
/* As the runtime rounds what it caches of this matrix's output. */
qd_operand qd_emit_cached(qd_builder *b, qd_operand x, qd_role role);

/* A group, with its biases. `roles` ends with 0, and `outputs` gets one for each. */
void qd_emit_group(qd_builder *b, qd_operand x, const qd_role *roles, qd_operand *outputs);
/* The block's last group, without its bias. */
qd_operand qd_emit_output(qd_builder *b, qd_operand x, qd_role role);
/* Adds the output of matrix `role` to the hidden state: with that matrix's bias, or after a norm.
 */
void qd_emit_residual(qd_builder *b, qd_operand output, qd_role role, qd_role post_norm);

/* ---- mixers.c ---- */

/* The block that mixes a layer's tokens: attention or a recurrence. */
void qd_build_mixer(qd_builder *b);

#endif
