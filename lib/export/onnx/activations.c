/* Which values a static model rounds. Each one costs accuracy, so they are only those that let a
 * runtime stay in integers: the inputs of static weights, the outputs of convolutions, and the sums
 * and pools between those. A matrix product can give floats, so its output is left alone. */
#include "export/onnx/graph.h"

typedef struct chooser {
    qd_onnx_graph *g;
    qd_onnx_fitter *fit;
    void *context;
    qd_error *error;
} chooser;

qd_onnx_activation *qd_onnx_activation_named(const qd_onnx_graph *g, const char *name) {
    const json_t *place = json_object_get(g->activations, name);
    return place ? (qd_onnx_activation *)g->rounded.items + json_integer_value(place) : NULL;
}

static bool add(const chooser *c, const char *name, qd_onnx_activation activation) {
    qd_onnx_graph *g = c->g;
    if (activation.scale == 0 || qd_onnx_activation_named(g, name))
        return true;
    qd_onnx_activation *added = qd_list_extend(&g->rounded, 1, sizeof *added, c->error);
    if (!added)
        return false;
    *added = activation;
    return !json_object_set_new_nocheck(g->activations, name,
                                        json_integer((json_int_t)g->rounded.count - 1)) ||
           qd_fail_memory(c->error);
}

static bool round_at_source(const chooser *c, const char *name) {
    qd_onnx_activation activation = {.at_source = true};
    return qd_onnx_activation_named(c->g, name) ||
           (c->fit(c->context, name, NULL, &activation, c->error) && add(c, name, activation));
}

static bool round_input(const chooser *c, const qd_onnx_weight *weight, const Qd__Node *node) {
    qd_onnx_activation activation = {0};
    const char *name = qd_onnx_input_of(weight, node);
    return qd_onnx_activation_named(c->g, name) ||
           (c->fit(c->context, node->input[0], weight->smoothing, &activation, c->error) &&
            add(c, name, activation));
}

/* A runtime folds a Relu or a Clip into the rounding that follows it. */
static const char *after_clipping(const qd_onnx_graph *g, const char *name) {
    const Qd__Node *reader = qd_onnx_only_reader(g, name);
    return reader && (qd_onnx_is(reader, "Relu") || qd_onnx_is(reader, "Clip")) &&
                   reader->n_output == 1 && !strcmp(reader->input[0], name)
               ? reader->output[0]
               : name;
}

static bool has_rounded_inputs(const qd_onnx_graph *g, const Qd__Node *node) {
    for (size_t i = 0; i < node->n_input; i++) {
        const qd_onnx_activation *input = qd_onnx_activation_named(g, node->input[i]);
        if (!input || !input->at_source)
            return false;
    }
    return node->n_input > 0 && node->n_output == 1;
}

static bool choose_for(const chooser *c, const Qd__Node *node) {
    const qd_onnx_graph *g = c->g;
    const qd_onnx_weight *weight =
        node->n_input > 1 ? qd_onnx_weight_named(g, node->input[1]) : NULL;
    if (weight && weight->form == QD_ONNX_STATIC)
        return round_input(c, weight, node) &&
               (weight->role != QD_ONNX_CONV ||
                round_at_source(c, after_clipping(g, node->output[0])));
    if (!has_rounded_inputs(g, node))
        return true;
    if (qd_onnx_is(node, "MaxPool")) /* which picks codes, and so needs the same scale */
        return add(c, node->output[0], *qd_onnx_activation_named(g, node->input[0]));
    return !(qd_onnx_is(node, "Add") || qd_onnx_is(node, "AveragePool")) ||
           round_at_source(c, after_clipping(g, node->output[0]));
}

bool qd_onnx_choose_activations(qd_onnx_graph *g, qd_onnx_fitter *fit, void *context,
                                qd_error *error) {
    const Qd__Graph *main = g->onnx.model->graph;
    for (size_t i = 0; i < main->n_node; i++)
        if (!choose_for(&(chooser){g, fit, context, error}, main->node[i]))
            return false;
    return true;
}
