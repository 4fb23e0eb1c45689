#include "forward/builder.h"

/* NULL once the builder has failed. */
static void *append(qd_builder *b, qd_list *list, const void *item, size_t size) {
    void *added = b->failed ? NULL : qd_list_extend(list, 1, size, b->error);
    b->failed = !added;
    return added ? memcpy(added, item, size) : NULL;
}

/* ---- Operands ---- */

qd_operand qd_new_value(qd_builder *b, qd_value value) {
    qd_operand whole = {.value = (uint32_t)b->graph->values.count};
    value.first_block = value.last_block = b->block.index;
    return qd_columns(append(b, &b->graph->values, &value, sizeof value) ? whole : (qd_operand){0},
                      0, value.width);
}

/* All experts have the first one's shapes, and round their inputs alike. */
static qd_weight weight_of(const qd_builder *b, qd_role role, bool is_bias) {
    return role ? qd_weight_of(b->view, role, is_bias, b->layer, 0) : (qd_weight){0};
}

bool qd_has_weight(const qd_builder *b, qd_role role) {
    return weight_of(b, role, false).tensor != NULL;
}

static qd_operand weights(qd_builder *b, qd_origin origin, qd_role role, bool is_bias) {
    qd_weight w = weight_of(b, role, is_bias);
    size_t rows = origin == QD_WEIGHT_MATRIX ? w.rows : 1;
    return w.tensor ? qd_new_value(b, (qd_value){origin, w.rows * w.cols / rows, role, is_bias,
                                                 b->layer, .rows = rows})
                    : (qd_operand){0};
}

qd_operand qd_matrix_weights(qd_builder *b, qd_role role) {
    return weights(b, QD_WEIGHT_MATRIX, role, false);
}

qd_operand qd_vector_weights(qd_builder *b, qd_role role) {
    return weights(b, QD_WEIGHT_VECTOR, role, false);
}

qd_operand qd_bias_weights(qd_builder *b, qd_role role) {
    return weights(b, QD_WEIGHT_VECTOR, role, true);
}

static void observe(qd_builder *b, qd_operand x) {
    if (x.value)
        qd_value_at(b->graph, x.value)->is_observed = true;
}

/* ---- Blocks ---- */

uint32_t qd_carry(qd_builder *b, qd_operand x) {
    if (x.value)
        qd_value_at(b->graph, x.value)->last_block = b->block.index;
    return x.value;
}

void qd_next_block(qd_builder *b) {
    b->block.after = b->hidden.value;
    b->block.end_node = b->graph->nodes.count;
    append(b, &b->graph->blocks, &b->block, sizeof b->block);
    b->block = (qd_block){.index = b->block.index + 1,
                          .layer = b->layer,
                          .first_node = b->block.end_node,
                          .experts = {.count = 1, .routed = 1}};
    b->block.before = qd_carry(b, b->hidden);
}

/* ---- Ops ---- */

qd_operand qd_emit(qd_builder *b, qd_node node) {
    if (!node.out.width)
        node.out = qd_as_heads(qd_new_computed(b, (size_t)node.in[0].heads * node.in[0].width),
                               node.in[0].heads);
    for (size_t i = 0; i < QD_MAX_OP_INPUTS; i++)
        qd_carry(b, node.in[i]);
    append(b, &b->graph->nodes, &node, sizeof node);
    return node.out;
}

qd_operand qd_emit_add(qd_builder *b, qd_operand x, float factor, qd_operand y) {
    return y.value ? qd_emit(b, (qd_node){{QD_OP_ADD, .factor = factor}, .in = {x, y}}) : x;
}

qd_operand qd_emit_multiply(qd_builder *b, float factor, qd_operand x, qd_operand y) {
    return y.value || factor != 1
               ? qd_emit(b, (qd_node){{QD_OP_MULTIPLY, .factor = factor}, .in = {x, y}})
               : x;
}

qd_operand qd_emit_activation(qd_builder *b, qd_function function, qd_operand x, qd_operand up) {
    return qd_emit(b, (qd_node){{QD_OP_ACTIVATION, .function = function}, .in = {x, up}});
}

qd_operand qd_emit_norm_with(qd_builder *b, qd_operand x, qd_operand gains, qd_operand bias) {
    qd_norm_kind kind = b->view->model.arch->has_layer_norms ? QD_LAYER_NORM : QD_RMS_NORM;
    return qd_emit(b, (qd_node){{QD_OP_NORM, .norm = {kind, (float)b->view->hp.norm_epsilon, 1}},
                                .in = {x, gains, bias}});
}

qd_operand qd_emit_norm(qd_builder *b, qd_operand x, qd_role role) {
    qd_operand gains = qd_vector_weights(b, role);
    return gains.value ? qd_emit_norm_with(b, x, gains, qd_bias_weights(b, role)) : x;
}

static qd_operand emit_matmul(qd_builder *b, qd_op op, qd_operand x, qd_operand matrix,
                              qd_operand bias) {
    size_t rows = matrix.value ? qd_value_at(b->graph, matrix.value)->rows : 1,
           heads = op.matmul.is_by_heads ? b->sizes[QD_HEADS] : 1;
    qd_operand out = qd_new_computed(b, op.matmul.is_by_heads ? heads * matrix.width : rows);
    return qd_as_heads(qd_emit(b, (qd_node){op, {x, matrix, bias}, .out = qd_as_heads(out, heads)}),
                       1);
}

qd_operand qd_emit_matmul(qd_builder *b, qd_op op, qd_operand x, qd_operand weights) {
    return emit_matmul(b, op, x, weights, (qd_operand){0});
}

static qd_operand emit_fake_quantize(qd_builder *b, qd_inputs format, qd_operand x, qd_role role,
                                     qd_part part) {
    qd_operand scale = qd_new_value(
        b, (qd_value){QD_STATIC_SCALE, 1, role, .layer = b->layer, .rows = 1, .part = part});
    return qd_emit(b, (qd_node){{QD_OP_FAKE_QUANTIZE, .format = format}, .in = {x, scale}});
}

qd_operand qd_emit_cached(qd_builder *b, qd_operand x, qd_role role) {
    size_t place = b->block.cached[0].role ? 1 : 0;
    b->block.cached[place].values = qd_as_heads(x, 1);
    b->block.cached[place].role = role;
    observe(b, x);
    const qd_tensor *matrix = weight_of(b, role, false).tensor;
    assert(matrix);
    return matrix->layout.recipe.scales_cache
               ? emit_fake_quantize(b, QD_FP8_STATIC_INPUTS, x, role, QD_CACHE_SCALE)
               : x;
}

/* ---- Groups ---- */

static qd_inputs format_of_inputs(const qd_builder *b, qd_role role) {
    const qd_tensor *matrix = weight_of(b, role, false).tensor;
    return matrix ? matrix->layout.recipe.inputs : QD_PLAIN_INPUTS;
}

/* The matrices of a group that round their inputs all do it in one way. */
static void emit_group(qd_builder *b, qd_operand x, const qd_role *roles, bool with_biases,
                       qd_operand *outputs) {
    qd_group *group = &b->block.groups[b->block.group_count++];
    const qd_role *rounder = roles;
    while (*rounder && format_of_inputs(b, *rounder) == QD_PLAIN_INPUTS)
        rounder++;
    x = qd_as_heads(x, 1);
    group->input =
        *rounder ? emit_fake_quantize(b, format_of_inputs(b, *rounder), x, *rounder, QD_INPUT_SCALE)
                 : x;
    group->first = b->graph->nodes.count;
    observe(b, group->input);
    for (size_t i = 0; roles[i]; i++) {
        qd_operand matrix = outputs[i] = qd_matrix_weights(b, roles[i]);
        if (!qd_has_weight(b, roles[i]))
            continue;
        qd_op op = {QD_OP_MATMUL, .matmul.is_by_heads = roles[i] == QD_KEY_UP};
        outputs[i] =
            emit_matmul(b, op, format_of_inputs(b, roles[i]) == QD_PLAIN_INPUTS ? x : group->input,
                        matrix, with_biases ? qd_bias_weights(b, roles[i]) : (qd_operand){0});
        group->is_by_heads |= op.matmul.is_by_heads;
        group->count++;
    }
    assert(group->count <= QD_MAX_IN_GROUP);
}

void qd_emit_group(qd_builder *b, qd_operand x, const qd_role *roles, qd_operand *outputs) {
    emit_group(b, x, roles, true, outputs);
}

qd_operand qd_emit_output(qd_builder *b, qd_operand x, qd_role role) {
    qd_operand output = {0};
    emit_group(b, x, (qd_role[]){role, 0}, false, &output);
    observe(b, output);
    return output;
}

void qd_emit_residual(qd_builder *b, qd_operand output, qd_role role, qd_role post_norm) {
    float scale = b->view->scalings[QD_RESIDUAL_SCALE];
    b->block.norms_output = qd_has_weight(b, post_norm);
    b->block.residual_scale = b->block.norms_output ? 0 : scale;
    b->hidden = qd_emit_add(b, b->hidden, scale, qd_emit_norm(b, output, post_norm));
    b->hidden = qd_emit_add(b, b->hidden, scale, qd_bias_weights(b, role));
}
