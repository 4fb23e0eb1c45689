/* Which values of a graph are weights: its tensors, and what nodes make of one that only pass it
 * on. */
#include "export/onnx/graph.h"

/* An alias is stored as one integer. */
enum { TRANSPOSED = 1, RESHAPED = 2, DTYPE_SHIFT = 2, WEIGHT_SHIFT = 8 };
_Static_assert(QD_DTYPE_COUNT <= 1 << (WEIGHT_SHIFT - DTYPE_SHIFT), "a dtype must fit its bits");

qd_onnx_alias qd_onnx_alias_of(const qd_onnx_graph *g, const char *name) {
    const json_t *found = NULL;
    for (const qd_onnx_scope *scope = g->scope; scope && !found; scope = scope->outer)
        found = json_object_get(scope->aliases, name);
    if (!json_is_integer(found))
        return (qd_onnx_alias){0};
    json_int_t bits = json_integer_value(found);
    return (qd_onnx_alias){&g->weights[bits >> WEIGHT_SHIFT],
                           (qd_dtype)(bits % (1 << WEIGHT_SHIFT) >> DTYPE_SHIFT), bits & TRANSPOSED,
                           bits & RESHAPED};
}

static bool define(const qd_onnx_graph *g, const char *name, qd_onnx_alias alias, qd_error *error) {
    if (!name || !*name || (!alias.weight && !qd_onnx_weight_named(g, name)))
        return true;
    json_t *value = alias.weight ? json_integer((alias.weight - g->weights) << WEIGHT_SHIFT |
                                                alias.dtype << DTYPE_SHIFT |
                                                (alias.is_transposed ? TRANSPOSED : 0) |
                                                (alias.is_reshaped ? RESHAPED : 0))
                                 : json_null();
    return !json_object_set_new_nocheck(g->scope->aliases, name, value) || qd_fail_memory(error);
}

static qd_onnx_alias alias_of_tensor(const qd_onnx_graph *g, const Qd__Tensor *tensor) {
    qd_onnx_weight *weight = tensor && tensor->has_listed ? &g->weights[tensor->listed] : NULL;
    qd_dtype dtype = weight ? weight->stored->layout.dtype : 0;
    return weight && tensor->data_type == qd_onnx_type(dtype)
               ? (qd_onnx_alias){weight, .dtype = dtype}
               : (qd_onnx_alias){0};
}

static qd_onnx_alias after_cast(qd_onnx_alias from, const Qd__Node *node) {
    const Qd__Attribute *to = qd_onnx_attribute(node, "to");
    for (qd_dtype dtype = 0; to && from.dtype <= QD_BF16 && dtype <= QD_BF16; dtype++)
        if (qd_onnx_type(dtype) == to->i) {
            from.dtype = dtype;
            return from;
        }
    return (qd_onnx_alias){0};
}

static qd_onnx_alias alias_of_output(const qd_onnx_graph *g, const Qd__Node *node) {
    if (node->n_output != 1 || !node->n_input)
        return alias_of_tensor(g, qd_onnx_constant(node));
    qd_onnx_alias from = qd_onnx_alias_of(g, node->input[0]);
    if (!from.weight || qd_onnx_is(node, "Identity"))
        return from;
    if (qd_onnx_is(node, "Cast"))
        return after_cast(from, node);
    const Qd__Attribute *order = qd_onnx_attribute(node, "perm");
    if (qd_onnx_is(node, "Transpose") && from.weight->stored->layout.shape.rank == 2 &&
        !from.is_reshaped) {
        from.is_transposed ^= !order || (order->n_ints == 2 && order->ints[0] == 1);
        return from;
    }
    static const char *const reshaping[] = {"Transpose", "Reshape", "Flatten", "Squeeze",
                                            "Unsqueeze"};
    from.is_reshaped = false;
    for (size_t i = 0; i < QD_COUNT(reshaping); i++)
        from.is_reshaped |= qd_onnx_is(node, reshaping[i]);
    return from.is_reshaped ? from : (qd_onnx_alias){0};
}

bool qd_onnx_is_alias(const qd_onnx_graph *g, const Qd__Node *node) {
    return node->n_output == 1 && qd_onnx_weight_named(g, node->output[0]);
}

static bool define_outputs(const qd_onnx_graph *g, const Qd__Node *node, qd_error *error) {
    qd_onnx_alias alias = alias_of_output(g, node);
    for (size_t i = 0; i < node->n_output; i++) {
        if (json_is_integer(json_object_get(g->scope->aliases, node->output[i])))
            return qd_fail(error, QD_MALFORMED_FILE, "the graph defines '%.200s' twice",
                           node->output[i]);
        if (!define(g, node->output[i], alias, error))
            return false;
    }
    return true;
}

bool qd_onnx_enter(qd_onnx_graph *g, const Qd__Graph *graph, qd_onnx_scope *scope,
                   qd_error *error) {
    *scope = (qd_onnx_scope){json_object(), json_object(), g->scope};
    g->scope = scope;
    bool ok = true;
    for (size_t i = 0; ok && i < graph->n_initializer; i++)
        ok = define(g, graph->initializer[i]->name, alias_of_tensor(g, graph->initializer[i]),
                    error);
    /* A subgraph's node gives it its inputs. One of the main graph's may be a weight. */
    for (size_t i = 0; ok && scope->outer && i < graph->n_input; i++)
        ok = define(g, graph->input[i]->name, (qd_onnx_alias){0}, error);
    for (size_t i = 0; ok && i < graph->n_node; i++)
        ok = define_outputs(g, graph->node[i], error);
    return ok;
}

void qd_onnx_leave(qd_onnx_graph *g) {
    json_decref(g->scope->aliases);
    json_decref(g->scope->dynamic_inputs);
    g->scope = g->scope->outer;
}

bool qd_onnx_each_subgraph(const Qd__Node *node, qd_onnx_visitor *visit, void *context) {
    bool ok = true;
    for (size_t i = 0; ok && i < node->n_attribute; i++) {
        const Qd__Attribute *attribute = node->attribute[i];
        ok = !attribute->g || visit(context, attribute->g);
        for (size_t k = 0; ok && k < attribute->n_graphs; k++)
            ok = visit(context, attribute->graphs[k]);
    }
    return ok;
}
