/* What each tensor of a graph is for, told by the operators that read it. */
#include "export/onnx/graph.h"

/* A table of narrower rows is no embedding, and its scales would take much of what is saved. */
enum { MIN_TABLE_COLS = 16 };

/* A negative axis counts from the end. */
static const struct {
    const char *op_type;
    size_t input;
    qd_onnx_role role;
    int axis;
} weight_inputs[] = {
    {"MatMul", 1, QD_ONNX_LINEAR, -1}, {"MatMul", 0, QD_ONNX_WEIGHT, -2},
    {"Gemm", 1, QD_ONNX_LINEAR, -1},   {"Gather", 0, QD_ONNX_TABLE, 0},
    {"Conv", 1, QD_ONNX_CONV, 0},      {"ConvTranspose", 1, QD_ONNX_WEIGHT, 1},
    {"LSTM", 1, QD_ONNX_WEIGHT, 1},    {"LSTM", 2, QD_ONNX_WEIGHT, 1},
    {"GRU", 1, QD_ONNX_WEIGHT, 1},     {"GRU", 2, QD_ONNX_WEIGHT, 1},
    {"RNN", 1, QD_ONNX_WEIGHT, 1},     {"RNN", 2, QD_ONNX_WEIGHT, 1},
};

typedef struct study {
    qd_onnx_graph *g;
    qd_error *error;
} study;

static bool set(const study *s, json_t *object, const char *key, json_t *value) {
    return !json_object_set_new_nocheck(object, key, value) || qd_fail_memory(s->error);
}

static int64_t integer_of(const Qd__Node *node, const char *name) {
    const Qd__Attribute *found = qd_onnx_attribute(node, name);
    return found ? found->i : 0;
}

static bool is_one(const Qd__Node *node, const char *name) {
    const Qd__Attribute *found = qd_onnx_attribute(node, name);
    return !found || found->f == 1;
}

/* ---- Uses ---- */

typedef struct use {
    qd_onnx_role role;
    int axis;
} use;

/* The axis is that of the stored tensor. */
static use use_by(const Qd__Node *node, size_t input, qd_onnx_alias alias) {
    const qd_shape *shape = &alias.weight->stored->layout.shape;
    use found = {.role = QD_ONNX_OTHER};
    for (size_t i = 0; i < QD_COUNT(weight_inputs); i++)
        if (weight_inputs[i].input == input && qd_onnx_is(node, weight_inputs[i].op_type))
            found = (use){weight_inputs[i].role, weight_inputs[i].axis};
    if (shape->rank < 2 || node->n_input < 2 || node->n_output < 1)
        return (use){.role = QD_ONNX_OTHER};
    if (alias.is_reshaped) /* Its channels are not known, and any axis gives a right result. */
        return (use){.role = QD_MAX(found.role, QD_ONNX_WEIGHT)};
    found.axis += found.axis < 0 ? shape->rank : 0;
    if (found.role == QD_ONNX_TABLE)
        found.role = shape->rank == 2 && !alias.is_transposed &&
                             integer_of(node, "axis") % 2 == 0 && shape->dims[1] >= MIN_TABLE_COLS
                         ? QD_ONNX_TABLE
                         : QD_ONNX_OTHER;
    if (found.role == QD_ONNX_LINEAR && integer_of(node, "transB"))
        found.axis = 0;
    if ((found.role == QD_ONNX_LINEAR && (shape->rank > 2 || integer_of(node, "transA") ||
                                          !is_one(node, "alpha") || !is_one(node, "beta"))) ||
        (found.role == QD_ONNX_CONV && shape->rank == 2))
        found.role = QD_ONNX_WEIGHT;
    found.axis = alias.is_transposed ? 1 - found.axis : found.axis;
    return found;
}

static void add_use(qd_onnx_alias alias, use next, const char *op_type) {
    qd_onnx_weight *weight = alias.weight;
    if (weight->role == QD_ONNX_UNUSED) {
        weight->role = next.role;
        weight->axis = next.axis;
        weight->used_as = alias.dtype;
    } else if (weight->role != next.role || weight->axis != next.axis ||
               weight->used_as != alias.dtype) {
        weight->role = QD_MAX(QD_MAX(weight->role, next.role), QD_ONNX_WEIGHT);
    }
    if (next.role == QD_ONNX_OTHER && !weight->other_op)
        weight->other_op = op_type;
}

/* `index` is the node's place in its graph. */
static bool note_inputs(const study *s, Qd__Node *node, size_t index) {
    const qd_onnx_graph *g = s->g;
    bool is_inside = g->scope->outer != NULL;
    for (size_t i = 0; i < node->n_input; i++) {
        const char *name = node->input[i];
        bool is_first = !is_inside && !json_object_get(g->readers, name);
        if (!set(s, g->readers, name, is_first ? json_integer((json_int_t)index) : json_null()))
            return false;
        qd_onnx_alias alias = qd_onnx_alias_of(g, name);
        if (!alias.weight || (i == 0 && qd_onnx_is_alias(g, node)))
            continue;
        add_use(alias, use_by(node, i, alias), node->op_type);
        alias.weight->is_used_inside |= is_inside;
        Qd__Node **user = qd_list_extend(&alias.weight->nodes, 1, sizeof(Qd__Node *), s->error);
        if (!user)
            return false;
        *user = node;
    }
    return true;
}

static bool note_subgraph(void *context, void *graph);

static bool note_graph(study *s, const Qd__Graph *graph) {
    bool ok = true;
    for (size_t i = 0; ok && i < graph->n_node; i++)
        ok = note_inputs(s, graph->node[i], i) &&
             qd_onnx_each_subgraph(graph->node[i], note_subgraph, s);
    for (size_t i = 0; ok && i < graph->n_output; i++) {
        const char *name = graph->output[i]->name ? graph->output[i]->name : "";
        if (qd_onnx_weight_named(s->g, name))
            add_use(qd_onnx_alias_of(s->g, name), (use){.role = QD_ONNX_OTHER}, NULL);
        ok = set(s, s->g->readers, name, json_null());
    }
    return ok;
}

static bool note_subgraph(void *context, void *graph) {
    study *s = context;
    qd_onnx_scope scope;
    bool ok = qd_onnx_enter(s->g, graph, &scope, s->error) && note_graph(s, graph);
    qd_onnx_leave(s->g);
    return ok;
}

bool qd_onnx_find_uses(qd_onnx_graph *g, qd_error *error) {
    const Qd__Graph *main = g->onnx.model->graph;
    return qd_onnx_enter(g, main, &g->main, error) && note_graph(&(study){g, error}, main);
}

/* ---- Neighbours ---- */

Qd__Node *qd_onnx_only_reader(const qd_onnx_graph *g, const char *name) {
    const json_t *index = json_object_get(g->readers, name);
    return json_is_integer(index) ? g->onnx.model->graph->node[json_integer_value(index)] : NULL;
}

char **qd_onnx_bias_of(const qd_onnx_graph *g, const qd_onnx_weight *weight, const Qd__Node *node) {
    const Qd__Node *next = qd_onnx_only_reader(g, node->output[0]);
    char **name = node->n_input > 2 ? &node->input[2] : NULL;
    if (qd_onnx_is(node, "MatMul") && next && qd_onnx_is(next, "Add") && next->n_input == 2)
        name = &next->input[!strcmp(next->input[0], node->output[0])];
    qd_onnx_alias bias = name ? qd_onnx_alias_of(g, *name) : (qd_onnx_alias){0};
    qd_shape wanted = {1, {weight->stored->layout.shape.dims[weight->axis]}};
    return bias.weight && bias.dtype == QD_F32 && !bias.is_reshaped &&
                   qd_shape_equal(&bias.weight->stored->layout.shape, &wanted)
               ? name
               : NULL;
}
