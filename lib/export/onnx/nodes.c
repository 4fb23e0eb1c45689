#include "export/onnx/nodes.h"

#include <assert.h>
#include <stdio.h>

enum { MAX_INPUTS = 4, MAX_OUTPUTS = 3, MAX_ATTRIBUTES = 4, INTEGER_ATTRIBUTE = 2 };

/* A node with room for all that it may get. */
typedef struct new_node {
    Qd__Node node;
    char *inputs[MAX_INPUTS], *outputs[MAX_OUTPUTS];
    Qd__Attribute *attributes[MAX_ATTRIBUTES];
} new_node;

static bool take(qd_onnx_graph *g, const char *name) {
    return !name || !json_object_set_new_nocheck(g->names, name, json_null()) ||
           qd_fail_memory(&g->onnx.fault);
}

static bool take_outputs(void *g, void *message) {
    const Qd__Node *node = message;
    bool ok = true;
    for (size_t i = 0; ok && i < node->n_output; i++)
        ok = take(g, node->output[i]);
    return ok;
}

static bool take_tensor(void *g, void *tensor) { return take(g, ((Qd__Tensor *)tensor)->name); }

static bool take_value(void *g, void *value) { return take(g, ((Qd__Value *)value)->name); }

void qd_onnx_take_names(qd_onnx_graph *g) {
    qd_onnx_each(g->onnx.model, &qd__node__descriptor, take_outputs, g);
    qd_onnx_each(g->onnx.model, &qd__tensor__descriptor, take_tensor, g);
    qd_onnx_each(g->onnx.model, &qd__value__descriptor, take_value, g);
}

char *qd_onnx_new_name(qd_onnx_graph *g, const char *stem, const char *suffix) {
    size_t room = strlen(stem) + strlen(suffix) + sizeof "__18446744073709551615";
    char *name = qd_onnx_allocate(&g->onnx, room);
    if (!name)
        return "";
    snprintf(name, room, "%s_%s", stem, suffix);
    while (json_object_get(g->names, name))
        snprintf(name, room, "%s_%s_%zu", stem, suffix, ++g->renamed);
    take(g, name);
    return name;
}

void qd_onnx_keep(qd_onnx_graph *g, qd_list *list, void *message) {
    void **place = qd_list_extend(list, 1, sizeof message, &g->onnx.fault);
    if (place)
        *place = message;
}

char *qd_onnx_add_node(qd_onnx_graph *g, const char *op_type, char *output, char *const *inputs) {
    new_node *n = qd_onnx_allocate(&g->onnx, sizeof *n);
    if (!n)
        return output;
    qd__node__init(&n->node);
    n->node.op_type = (char *)op_type;
    n->node.input = n->inputs;
    n->node.output = n->outputs;
    n->node.attribute = n->attributes;
    n->outputs[n->node.n_output++] = output;
    for (; *inputs; inputs++) {
        assert(n->node.n_input < MAX_INPUTS);
        n->inputs[n->node.n_input++] = *inputs;
    }
    qd_onnx_keep(g, &g->nodes, n);
    return output;
}

/* NULL after a fault. */
static Qd__Node *latest(const qd_onnx_graph *g) {
    return g->onnx.fault.code ? NULL : ((Qd__Node **)g->nodes.items)[g->nodes.count - 1];
}

void qd_onnx_set_integer(qd_onnx_graph *g, const char *attribute, int64_t value) {
    Qd__Attribute *added = qd_onnx_allocate(&g->onnx, sizeof *added);
    Qd__Node *node = latest(g);
    if (!added || !node)
        return;
    assert(node->n_attribute < MAX_ATTRIBUTES);
    qd__attribute__init(added);
    added->name = (char *)attribute;
    added->has_i = added->has_type = true;
    added->i = value;
    added->type = INTEGER_ATTRIBUTE;
    node->attribute[node->n_attribute++] = added;
}

void qd_onnx_set_ort_domain(qd_onnx_graph *g) {
    Qd__Node *node = latest(g);
    if (node)
        node->domain = QD_ORT_DOMAIN;
    g->uses_ort_domain = true;
}

void qd_onnx_set_name(qd_onnx_graph *g, char *name) {
    Qd__Node *node = latest(g);
    if (node)
        node->name = name;
}

void qd_onnx_add_output(qd_onnx_graph *g, char *output) {
    Qd__Node *node = latest(g);
    assert(!node || node->n_output < MAX_OUTPUTS);
    if (node)
        node->output[node->n_output++] = output;
}

/* NULL after a fault. */
static Qd__Tensor *add_tensor(qd_onnx_graph *g, char *name, qd_dtype dtype, const qd_shape *shape) {
    Qd__Tensor *tensor = qd_onnx_allocate(&g->onnx, sizeof *tensor);
    int64_t *dims = qd_onnx_allocate(&g->onnx, (size_t)shape->rank * sizeof *dims);
    if (!tensor || !dims)
        return NULL;
    qd__tensor__init(tensor);
    tensor->name = name;
    tensor->has_data_type = true;
    tensor->data_type = qd_onnx_type(dtype);
    tensor->n_dims = (size_t)shape->rank;
    tensor->dims = memcpy(dims, shape->dims, tensor->n_dims * sizeof *dims);
    qd_onnx_keep(g, &g->initializers, tensor);
    return tensor;
}

char *qd_onnx_add_constant(qd_onnx_graph *g, char *name, qd_dtype dtype, const qd_shape *shape,
                           const void *value) {
    size_t size = qd_dtypes[dtype].bytes, bytes = qd_shape_numel(shape) * size;
    Qd__Tensor *tensor = add_tensor(g, name, dtype, shape);
    uint8_t *data = qd_onnx_allocate(&g->onnx, bytes);
    if (!tensor || !data)
        return name;
    for (size_t at = 0; at < bytes; at += size)
        memcpy(data + at, value, size);
    tensor->has_raw_data = true;
    tensor->raw_data = (ProtobufCBinaryData){bytes, data};
    return name;
}

char *qd_onnx_add_vector(qd_onnx_graph *g, char *name, float *values, size_t count) {
    Qd__Tensor *tensor = add_tensor(g, name, QD_F32, &(qd_shape){1, {count}});
    if (tensor) {
        tensor->has_raw_data = true;
        tensor->raw_data = (ProtobufCBinaryData){count * sizeof *values, (uint8_t *)values};
    }
    return name;
}

char *qd_onnx_add_part(qd_onnx_graph *g, char *name, qd_dtype dtype, const qd_shape *shape,
                       uint64_t *place) {
    Qd__Tensor *tensor = add_tensor(g, name, dtype, shape);
    if (tensor)
        qd_onnx_leave_gap(&g->onnx, tensor, qd_shape_numel(shape) * qd_dtypes[dtype].bytes, place);
    return name;
}
