#include "forward/graph.h"

/* ---- A block's room ---- */

static qd_slot *find_slot(const qd_graph *g, const qd_block *block, uint32_t value) {
    for (size_t i = block->first_slot; i < g->slots.count; i++)
        if (qd_slot_at(g, i)->value == value)
            return qd_slot_at(g, i);
    return NULL;
}

static bool touch(qd_graph *g, const qd_block *block, size_t node, uint32_t value,
                  qd_error *error) {
    if (!value || qd_value_at(g, value)->origin != QD_COMPUTED)
        return true;
    qd_slot *slot = find_slot(g, block, value);
    if (!slot && (slot = qd_list_extend(&g->slots, 1, sizeof *slot, error)))
        *slot = (qd_slot){.value = value, .first_node = node};
    if (slot)
        slot->last_node = node;
    return slot != NULL;
}

static bool is_whole(const qd_graph *g, qd_operand operand) {
    return (size_t)operand.heads * operand.width == qd_value_at(g, operand.value)->width;
}

/* The slot of an input that the node which makes `made` may overwrite, or NULL. */
static const qd_slot *spent_input(const qd_graph *g, const qd_block *block, const qd_slot *made) {
    const qd_node *node = qd_node_at(g, made->first_node);
    for (size_t i = 0; node->out.value == made->value && i < qd_op_types[node->op.kind]->overwrites;
         i++) {
        const qd_value *value = qd_value_at(g, node->in[i].value);
        const qd_slot *slot = find_slot(g, block, node->in[i].value);
        bool is_stored = value->first_block == block->index && qd_is_carried(value);
        if (slot && slot->last_node == made->first_node && !value->is_observed && !is_stored &&
            is_whole(g, node->in[i]) && is_whole(g, node->out) &&
            value->width == qd_value_at(g, made->value)->width)
            return slot;
    }
    return NULL;
}

static bool place_slots(qd_graph *g, qd_block *block, qd_error *error) {
    block->first_slot = g->slots.count;
    for (size_t i = block->first_node; i < block->end_node; i++)
        for (size_t j = 0; j <= QD_MAX_OP_INPUTS; j++) {
            const qd_node *node = qd_node_at(g, i);
            if (!touch(g, block, i, (j < QD_MAX_OP_INPUTS ? node->in[j] : node->out).value, error))
                return false;
        }
    block->end_slot = g->slots.count;
    for (size_t i = block->first_slot; i < block->end_slot; i++) {
        qd_slot *slot = qd_slot_at(g, i);
        for (qd_purpose purpose = 0; purpose < QD_PURPOSES; purpose++) {
            const qd_slot *spent = purpose == QD_FOR_OUTPUT ? spent_input(g, block, slot) : NULL;
            slot->offsets[purpose] = spent ? spent->offsets[purpose] : block->widths[purpose];
            block->widths[purpose] += spent ? 0 : qd_value_at(g, slot->value)->width;
        }
    }
    return true;
}

/* ---- What is carried ---- */

/* A block's outputs never take the place of its inputs, so a block that was cut off can be run
 * again. `holders` has the latest value of each place. */
static bool place_carried(qd_graph *g, qd_value *value, qd_list *holders, qd_error *error) {
    value->places[QD_FOR_GRADIENT] = g->carried_widths[QD_FOR_GRADIENT];
    g->carried_widths[QD_FOR_GRADIENT] += value->width;
    for (size_t i = 0; i < holders->count; i++) {
        qd_value *holder = (qd_value *)holders->items + i;
        if (holder->width == value->width && holder->last_block < value->first_block) {
            value->places[QD_FOR_OUTPUT] = holder->places[QD_FOR_OUTPUT];
            *holder = *value;
            return true;
        }
    }
    value->places[QD_FOR_OUTPUT] = g->carried_widths[QD_FOR_OUTPUT];
    g->carried_widths[QD_FOR_OUTPUT] += value->width;
    qd_value *added = qd_list_extend(holders, 1, sizeof *added, error);
    if (added)
        *added = *value;
    return added != NULL;
}

bool qd_place_values(qd_graph *g, qd_error *error) {
    qd_list holders = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < g->blocks.count; i++)
        ok = place_slots(g, qd_block_at(g, i), error);
    for (size_t i = 0; ok && i < g->values.count; i++)
        ok = !qd_is_carried(qd_value_at(g, i)) ||
             place_carried(g, qd_value_at(g, i), &holders, error);
    free(holders.items);
    return ok;
}

void qd_graph_free(qd_graph *g) {
    free(g->values.items);
    free(g->nodes.items);
    free(g->slots.items);
    free(g->blocks.items);
}

/* ---- Costs ---- */

static qd_array sizes_of(qd_operand operand) {
    return (qd_array){.heads = operand.heads, .width = operand.width};
}

double qd_node_operations(const qd_graph *g, size_t first, size_t end, size_t length) {
    double sum = 0;
    for (size_t i = first; i < end; i++) {
        const qd_node *node = qd_node_at(g, i);
        qd_call call = {node->op, .positions.length = length, .out = sizes_of(node->out)};
        for (size_t j = 0; j < QD_MAX_OP_INPUTS; j++)
            call.in[j] = sizes_of(node->in[j]);
        sum += qd_op_types[node->op.kind]->cost(&call);
    }
    return sum;
}

size_t qd_weight_floats(const qd_graph *g, const qd_block *block) {
    size_t sum = 0;
    for (size_t i = block->first_node; i < block->end_node; i++) {
        const qd_node *node = qd_node_at(g, i);
        const qd_value *weights = qd_value_at(g, node->in[1].value);
        sum += node->op.kind == QD_OP_MATMUL ? weights->rows * weights->width : 0;
    }
    return sum;
}
