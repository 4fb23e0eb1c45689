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

/* ---- Names ---- */

static bool swaps_two_axes(const Qd__Node *node, const qd_onnx_weight *weight) {
    const Qd__Attribute *order = qd_onnx_attribute(node, "perm");
    return qd_onnx_is(node, "Transpose") && weight->stored->layout.shape.rank == 2 &&
           (!order || (order->n_ints == 2 && order->ints[0] == 1));
}

bool qd_onnx_is_alias(const qd_onnx_graph *g, const Qd__Node *node) {
    return node->n_output == 1 && json_object_get(g->aliases, node->output[0]) &&
           (qd_onnx_is(node, "Identity") || qd_onnx_is(node, "Transpose") ||
            qd_onnx_constant(node));
}

static bool name_weight(const study *s, const Qd__Tensor *tensor, const char *name) {
    return !tensor || !tensor->has_listed || !name || !*name ||
           tensor->data_type != qd_onnx_type(s->g->weights[tensor->listed].stored->layout.dtype) ||
           set(s, s->g->aliases, name, json_integer(2 * (json_int_t)tensor->listed));
}

static bool find_aliases(const study *s, const Qd__Graph *main) {
    const qd_onnx_graph *g = s->g;
    assert(g->weights);
    bool ok = true;
    for (size_t i = 0; ok && i < main->n_initializer; i++)
        ok = name_weight(s, main->initializer[i], main->initializer[i]->name);
    for (size_t i = 0; ok && i < main->n_node; i++) {
        const Qd__Node *node = main->node[i];
        if (node->n_output != 1 || !*node->output[0])
            continue;
        bool is_transposed;
        const qd_onnx_weight *from =
            node->n_input == 1 ? qd_onnx_weight_named(g, node->input[0], &is_transposed) : NULL;
        if (json_object_get(g->aliases, node->output[0]))
            return qd_fail(s->error, QD_MALFORMED_FILE, "the graph defines '%.200s' twice",
                           node->output[0]);
        if (from && (qd_onnx_is(node, "Identity") || swaps_two_axes(node, from)))
            ok = set(s, g->aliases, node->output[0],
                     json_integer(2 * (from - g->weights) +
                                  (is_transposed != swaps_two_axes(node, from))));
        else
            ok = name_weight(s, qd_onnx_constant(node), node->output[0]);
    }
    return ok;
}

/* ---- Uses ---- */

typedef struct use {
    qd_onnx_role role;
    int axis;
} use;

/* The axis is that of the tensor as the node sees it. */
static use use_by(const Qd__Node *node, size_t input, const qd_shape *shape, bool is_transposed) {
    use found = {.role = QD_ONNX_OTHER};
    for (size_t i = 0; i < QD_COUNT(weight_inputs); i++)
        if (weight_inputs[i].input == input && qd_onnx_is(node, weight_inputs[i].op_type))
            found = (use){weight_inputs[i].role, weight_inputs[i].axis};
    if (shape->rank < 2 || node->n_input < 2 || node->n_output < 1)
        return (use){.role = QD_ONNX_OTHER};
    found.axis += found.axis < 0 ? shape->rank : 0;
    if (found.role == QD_ONNX_TABLE)
        found.role = shape->rank == 2 && !is_transposed && integer_of(node, "axis") % 2 == 0 &&
                             shape->dims[1] >= MIN_TABLE_COLS
                         ? QD_ONNX_TABLE
                         : QD_ONNX_OTHER;
    if (found.role == QD_ONNX_LINEAR && integer_of(node, "transB"))
        found.axis = 0;
    if ((found.role == QD_ONNX_LINEAR && (shape->rank > 2 || integer_of(node, "transA") ||
                                          !is_one(node, "alpha") || !is_one(node, "beta"))) ||
        (found.role == QD_ONNX_CONV && shape->rank == 2))
        found.role = QD_ONNX_WEIGHT;
    return found;
}

static void add_use(qd_onnx_weight *weight, use next, const char *op_type) {
    if (weight->role == QD_ONNX_UNUSED) {
        weight->role = next.role;
        weight->axis = next.axis;
    } else if (weight->role != next.role || weight->axis != next.axis) {
        weight->role = QD_MAX(QD_MAX(weight->role, next.role), QD_ONNX_WEIGHT);
    }
    if (next.role == QD_ONNX_OTHER && !weight->other_op)
        weight->other_op = op_type;
}

/* `index` is the node's place in the main graph, or NULL. */
static bool note_inputs(const study *s, Qd__Node *node, const size_t *index) {
    const qd_onnx_graph *g = s->g;
    for (size_t i = 0; i < node->n_input; i++) {
        const char *name = node->input[i];
        bool is_transposed, is_first = index && !json_object_get(g->readers, name);
        if (!set(s, g->readers, name, is_first ? json_integer((json_int_t)*index) : json_null()))
            return false;
        qd_onnx_weight *weight = qd_onnx_weight_named(g, name, &is_transposed);
        if (!weight || (index && qd_onnx_is_alias(g, node)))
            continue;
        use next = use_by(node, i, &weight->stored->layout.shape, is_transposed);
        if (!index && swaps_two_axes(node, weight)) /* as of a tied output layer */
            next = (use){.role = QD_ONNX_WEIGHT};
        next.axis = is_transposed ? 1 - next.axis : next.axis;
        next.role = index ? next.role : QD_MAX(next.role, QD_ONNX_WEIGHT);
        add_use(weight, next, node->op_type);
        if (index && !qd_list_extend(&weight->nodes, 1, sizeof(Qd__Node *), s->error))
            return false;
        if (index)
            ((Qd__Node **)weight->nodes.items)[weight->nodes.count - 1] = node;
    }
    return true;
}

static bool note_inner_node(void *context, void *node) { return note_inputs(context, node, NULL); }

static bool note_outputs(void *context, void *message) {
    const study *s = context;
    const Qd__Graph *graph = message;
    for (size_t i = 0; i < graph->n_output; i++) {
        const char *name = graph->output[i]->name ? graph->output[i]->name : "";
        qd_onnx_weight *weight = qd_onnx_weight_named(s->g, name, NULL);
        if (weight)
            add_use(weight, (use){.role = QD_ONNX_OTHER}, NULL);
        if (!set(s, s->g->readers, name, json_null()))
            return false;
    }
    return true;
}

bool qd_onnx_find_uses(qd_onnx_graph *g, qd_error *error) {
    study s = {g, error};
    Qd__Graph *main = g->onnx.model->graph;
    bool ok = find_aliases(&s, main);
    for (size_t i = 0; ok && i < main->n_node; i++) {
        ok = note_inputs(&s, main->node[i], &i);
        for (size_t k = 0; ok && k < main->node[i]->n_attribute; k++)
            ok = qd_onnx_each(main->node[i]->attribute[k], &qd__node__descriptor, note_inner_node,
                              &s);
    }
    return ok && qd_onnx_each(main, &qd__graph__descriptor, note_outputs, &s);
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
    const qd_onnx_weight *bias = name ? qd_onnx_weight_named(g, *name, NULL) : NULL;
    qd_shape wanted = {1, {weight->stored->layout.shape.dims[weight->axis]}};
    return bias && bias->stored->layout.dtype == QD_F32 &&
                   qd_shape_equal(&bias->stored->layout.shape, &wanted)
               ? name
               : NULL;
}
