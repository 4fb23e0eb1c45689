/* A model as a list of ops over numbered values, cut into blocks. A block is what runs at once,
 * with its weights in memory: attention, a recurrence, a feed-forward part, a router, or one
 * expert. A value that a later block uses is carried there, as the hidden state is. The first block
 * has no ops, and its values are looked up in tables. */
#ifndef QD_FORWARD_GRAPH_H
#define QD_FORWARD_GRAPH_H

#include "arch/description.h"
#include "codecs/layout.h"
#include "ops/op.h"

enum { QD_MAX_GROUPS = 4, QD_MAX_IN_GROUP = 4, QD_MAX_LOOKUPS = 3 };

/* To run forward, values take the room of others that are done with. The gradient needs them all.
 */
typedef enum qd_purpose { QD_FOR_OUTPUT, QD_FOR_GRADIENT, QD_PURPOSES } qd_purpose;

typedef enum qd_origin {
    QD_COMPUTED,        /* a row for each token */
    QD_KV_CACHE,        /* a row for each token so far */
    QD_RECURRENT_STATE, /* a row for each sequence */
    /* The rest are loaded with the block. */
    QD_WEIGHT_MATRIX,
    QD_WEIGHT_ROWS, /* some rows of a matrix */
    QD_WEIGHT_VECTOR,
    QD_STATIC_SCALE, /* one number that is stored with a matrix */
    QD_ROTATIONS,
} qd_origin;

typedef struct qd_value {
    qd_origin origin;
    size_t width;

    /* Of what is loaded. For rotations, `first_row` tells which of the two tables. */
    qd_role role;
    bool is_bias;
    size_t layer, first_row, rows;
    qd_part part;

    /* Of the others. */
    size_t first_block, last_block;
    bool is_observed;           /* so no op may overwrite it */
    size_t places[QD_PURPOSES]; /* if it is carried: among all that is, in floats for each token */
} qd_value;

/* Columns of a value, as heads. Value 0 is none. */
typedef struct qd_operand {
    uint32_t value, col, heads, width, head_step;
} qd_operand;

typedef struct qd_node {
    qd_op op;
    qd_operand in[QD_MAX_OP_INPUTS], out, state;
} qd_node;

/* A computed value as one block has it. */
typedef struct qd_slot {
    uint32_t value;
    size_t first_node, last_node; /* that touch it */
    size_t offsets[QD_PURPOSES];  /* in the block's room, in floats for each token */
} qd_slot;

/* The matmuls, from node `first` on, of the matrices that share an input. Those are what is
 * quantized. A block's last group is the one matrix that gives its output. */
typedef struct qd_group {
    size_t first, count;
    qd_operand input;
    bool is_by_heads; /* a matrix for each head, whose inputs in llama.cpp are not these */
} qd_group;

/* The ops of such a block are one expert's, and take the tokens that were routed to it. */
typedef struct qd_experts {
    size_t count, routed; /* both are 1 in other blocks */
    uint32_t choices;     /* the router's output, or none in other blocks */
    uint32_t share;       /* of this expert, for each of its tokens */
    /* `sum` is the `contribution` of all experts, and `base` if there is one. */
    uint32_t contribution, base, sum;
} qd_experts;

typedef struct qd_block {
    size_t index, layer;
    bool ends_layer;
    size_t first_node, end_node, first_slot, end_slot;
    size_t widths[QD_PURPOSES]; /* of its room, in floats for each token */

    qd_group groups[QD_MAX_GROUPS];
    size_t group_count;
    uint32_t before, after; /* the hidden state */
    /* What the last matrix's output is multiplied by to join the hidden state; or 0 where a norm
     * comes between. `norms_output` if that norm is of this block. */
    float residual_scale;
    bool norms_output;
    /* What a runtime's KV cache would hold, and the matrix that stores its scale. */
    struct {
        qd_operand values;
        qd_role role;
    } cached[2];
    qd_experts experts;
} qd_block;

/* A table whose row for each token, or each position, is `count` values from `first` on. */
typedef struct qd_lookup {
    qd_role role;
    bool is_by_position;
    float scale;
    uint32_t first, count;
} qd_lookup;

typedef struct qd_graph {
    qd_list values, nodes, slots, blocks;
    qd_lookup lookups[QD_MAX_LOOKUPS];
    size_t lookup_count;
    uint32_t output;                    /* what the output layer takes */
    size_t carried_widths[QD_PURPOSES]; /* of all that is carried */
} qd_graph;

static inline qd_value *qd_value_at(const qd_graph *g, size_t i) {
    return (qd_value *)g->values.items + i;
}
static inline qd_node *qd_node_at(const qd_graph *g, size_t i) {
    return (qd_node *)g->nodes.items + i;
}
static inline qd_slot *qd_slot_at(const qd_graph *g, size_t i) {
    return (qd_slot *)g->slots.items + i;
}
static inline qd_block *qd_block_at(const qd_graph *g, size_t i) {
    return (qd_block *)g->blocks.items + i;
}

static inline bool qd_is_loaded(const qd_value *value) { return value->origin >= QD_WEIGHT_MATRIX; }

static inline bool qd_is_carried(const qd_value *value) {
    return value->last_block > value->first_block;
}

/* Of matmul `i` of the group. */
static inline qd_node *qd_member(const qd_graph *g, const qd_group *group, size_t i) {
    return qd_node_at(g, group->first + i);
}

/* Gives the slots and the carried values their places, once all nodes are there. */
bool qd_place_values(qd_graph *graph, qd_error *error);
void qd_graph_free(qd_graph *graph);

/* The floating-point operations of some nodes for one token, in sequences of this length. */
double qd_node_operations(const qd_graph *graph, size_t first, size_t end, size_t length);

static inline double qd_block_operations(const qd_graph *g, const qd_block *block, size_t length) {
    return (double)block->experts.routed *
           qd_node_operations(g, block->first_node, block->end_node, length);
}

/* The floats of a block's matrices, or of one expert's. */
size_t qd_weight_floats(const qd_graph *graph, const qd_block *block);

#endif
