/* The nodes that take the place of those with quantized weights. They follow the patterns that ONNX
 * Runtime fuses into its integer kernels as it loads a model. */
#include "export/onnx/nodes.h"

enum { CODES, SCALES, ZERO_POINTS };
/* Before this, only ONNX Runtime's own DequantizeLinear has a scale for each channel. */
enum { PER_CHANNEL_OPSET = 13 };
/* Before this, every initializer must be an input of the graph too. */
enum { FREE_INITIALIZERS_IR = 4 };

#define NODE(...) QD_ONNX_NODE(g, __VA_ARGS__)
#define NAME(stem, suffix) qd_onnx_new_name(g, stem, suffix)

static const qd_shape scalar = {0};

/* ---- Weights ---- */

static qd_shape codes_shape(const qd_onnx_weight *w) {
    const qd_layout *l = &w->placed->layout;
    if (w->form != QD_ONNX_GROUPS)
        return w->role == QD_ONNX_CONV ? w->stored->layout.shape : l->shape;
    return w->role == QD_ONNX_TABLE
               ? (qd_shape){2, {l->rows, l->row_bytes}}
               : (qd_shape){3, {l->rows, l->row_units, l->row_bytes / l->row_units}};
}

/* Where plain operators decode the weight, its scales must broadcast along their axis. */
static qd_shape scales_shape(const qd_onnx_weight *w) {
    const qd_layout *l = &w->placed->layout;
    if (w->form == QD_ONNX_GROUPS)
        return (qd_shape){2, {l->rows, l->row_units}};
    if (l->units == 1)
        return scalar;
    qd_shape shape = {1, {l->units}};
    if (w->form == QD_ONNX_DECODED || w->form == QD_ONNX_ROWS)
        while (shape.rank < w->stored->layout.shape.rank - l->recipe.axis)
            shape.dims[shape.rank++] = 1;
    return shape;
}

static void add_parts(qd_onnx_graph *g, qd_onnx_weight *w) {
    const qd_layout *l = &w->placed->layout;
    const char *name = w->stored->name;
    uint64_t *offsets = w->placed->offsets;
    bool has_groups = w->form == QD_ONNX_GROUPS;
    qd_dtype dtype = has_groups ? QD_U8 : l->code_dtype;
    qd_shape codes = codes_shape(w), scales = scales_shape(w);
    qd_entry zero_points;
    uint8_t middle = (uint8_t)qd_symmetric_zero_point(l->recipe.scheme);
    w->inputs[CODES] =
        qd_onnx_add_part(g, NAME(name, "quantized"), dtype, &codes, &offsets[QD_CODES]);
    w->inputs[SCALES] = qd_onnx_add_part(g, NAME(name, "scale"), l->recipe.scale_dtype, &scales,
                                         &offsets[QD_SCALES]);
    if (qd_layout_entry(l, QD_ZERO_POINTS, &zero_points))
        w->inputs[ZERO_POINTS] =
            qd_onnx_add_part(g, NAME(name, "zero_point"), dtype,
                             has_groups ? &zero_points.shape : &scales, &offsets[QD_ZERO_POINTS]);
    else if (w->form == QD_ONNX_STATIC || (middle && !has_groups))
        w->inputs[ZERO_POINTS] =
            qd_onnx_add_constant(g, NAME(name, "zero_point"), dtype, &scales, &middle);
}

static char *cast(qd_onnx_graph *g, char *value, qd_dtype to) {
    char *floats = NODE("Cast", NAME(value, "cast"), value);
    qd_onnx_set_integer(g, "to", qd_onnx_type(to));
    return floats;
}

/* Not by DequantizeLinear, which a runtime would run again at every call. */
static void decode(qd_onnx_graph *g, char *const parts[3], qd_dtype dtype, char *output) {
    char *steps = cast(g, parts[CODES], dtype);
    if (parts[ZERO_POINTS]) {
        char *zero = cast(g, parts[ZERO_POINTS], dtype);
        steps = NODE("Sub", NAME(output, "steps"), steps, zero);
    }
    NODE("Mul", output, steps, parts[SCALES]);
}

static char *dequantize(qd_onnx_graph *g, char *output, char *const parts[3]) {
    NODE("DequantizeLinear", output, parts[CODES], parts[SCALES], parts[ZERO_POINTS]);
    if (g->opset < PER_CHANNEL_OPSET)
        qd_onnx_set_ort_domain(g);
    return output;
}

static void add_weight(qd_onnx_graph *g, qd_onnx_weight *w, char *name) {
    const qd_layout *l = &w->placed->layout;
    add_parts(g, w);
    if (w->form == QD_ONNX_DECODED)
        decode(g, w->inputs, l->dtype, name);
    if (w->form != QD_ONNX_STATIC)
        return;
    w->dequantized = dequantize(g, NAME(w->stored->name, "dequantized"), w->inputs);
    if (l->units > 1)
        qd_onnx_set_integer(g, "axis", l->recipe.axis);
}

/* ---- Activations ---- */

static char *round_value(qd_onnx_graph *g, const qd_onnx_activation *a, const char *stem,
                         char *input, char *output) {
    uint8_t zero_point = (uint8_t)a->zero_point;
    char *parts[3] = {NAME(stem, "quantized"), NAME(stem, "scale"), NAME(stem, "zero_point")};
    qd_onnx_add_constant(g, parts[SCALES], QD_F32, &scalar, &a->scale);
    qd_onnx_add_constant(g, parts[ZERO_POINTS], QD_U8, &scalar, &zero_point);
    NODE("QuantizeLinear", parts[CODES], input, parts[SCALES], parts[ZERO_POINTS]);
    if (g->opset < PER_CHANNEL_OPSET)
        qd_onnx_set_ort_domain(g);
    return dequantize(g, output, parts);
}

static char *static_input(qd_onnx_graph *g, char *name) {
    qd_onnx_activation *a = qd_onnx_activation_named(g, name);
    if (!a || a->at_source)
        return name;
    if (!a->rounded)
        a->rounded = round_value(g, a, name, name, NAME(name, "dequantized"));
    return a->rounded;
}

/* A value that is rounded for all its readers keeps its name, and the node gives another. */
static void keep_node(qd_onnx_graph *g, Qd__Node *node) {
    qd_onnx_keep(g, &g->nodes, node);
    char *name = node->n_output && !g->scope->outer ? node->output[0] : "";
    const qd_onnx_activation *a = qd_onnx_activation_named(g, name);
    if (a && a->at_source)
        round_value(g, a, name, node->output[0] = NAME(name, "float"), name);
}

/* Gives the names of the codes, the scale and the zero point. Products that share an input share
 * these too. */
static void dynamic_input(qd_onnx_graph *g, char *name, char *parts[3]) {
    const json_t *place = json_object_get(g->scope->dynamic_inputs, name);
    if (place) {
        const Qd__Node *earlier = ((Qd__Node **)g->nodes.items)[json_integer_value(place)];
        memcpy(parts, earlier->output, 3 * sizeof *parts);
        return;
    }
    json_int_t index = (json_int_t)g->nodes.count;
    parts[CODES] = NODE("DynamicQuantizeLinear", NAME(name, "quantized"), name);
    qd_onnx_add_output(g, parts[SCALES] = NAME(name, "scale"));
    qd_onnx_add_output(g, parts[ZERO_POINTS] = NAME(name, "zero_point"));
    if (!g->onnx.fault.code &&
        json_object_set_new_nocheck(g->scope->dynamic_inputs, name, json_integer(index)))
        qd_fail_memory(&g->onnx.fault);
}

static char *smoothed_input(qd_onnx_graph *g, const qd_onnx_weight *w, const Qd__Node *node) {
    qd_onnx_smoothing *s = w->smoothing;
    if (s && !s->is_added) {
        float *inverses = qd_onnx_allocate(&g->onnx, s->count * sizeof *inverses);
        for (size_t i = 0; inverses && i < s->count; i++)
            inverses[i] = 1 / s->factors[i];
        NODE("Mul", s->name, node->input[0],
             qd_onnx_add_vector(g, NAME(s->name, "by"), inverses, s->count));
        s->is_added = true;
    }
    return qd_onnx_input_of(w, node);
}

/* ---- Operators ---- */

/* A runtime stays in integers only if the bias is one too. The weight's scales are yet to be found,
 * so these nodes work it out as the model loads. */
static void round_bias(qd_onnx_graph *g, const qd_onnx_weight *w, const Qd__Node *node) {
    char **bias = qd_onnx_bias_of(g, w, node);
    if (!bias)
        return;
    const float *step = &qd_onnx_activation_named(g, qd_onnx_input_of(w, node))->scale;
    char *input_scale = qd_onnx_add_constant(g, NAME(*bias, "step"), QD_F32, &scalar, step);
    char *scales = NODE("Mul", NAME(*bias, "scale"), input_scale, w->inputs[SCALES]);
    char *steps = NODE("Div", NAME(*bias, "steps"), *bias, scales);
    char *rounded = NODE("Round", NAME(*bias, "rounded"), steps);
    char *codes = cast(g, rounded, QD_I32);
    *bias = dequantize(g, NAME(*bias, "dequantized"), (char *[]){codes, scales, NULL});
    if (w->placed->layout.units > 1)
        qd_onnx_set_integer(g, "axis", 0);
}

static void set_groups(qd_onnx_graph *g, const qd_layout *l) {
    qd_onnx_set_ort_domain(g);
    qd_onnx_set_integer(g, "bits", l->recipe.scheme->bits);
    qd_onnx_set_integer(g, "block_size", (int64_t)l->recipe.group_size);
}

static void multiply(qd_onnx_graph *g, const Qd__Node *node, const qd_onnx_weight *w,
                     char *output) {
    const qd_layout *l = &w->placed->layout;
    char *const *b = w->inputs;
    if (w->form == QD_ONNX_GROUPS) {
        NODE("MatMulNBits", output, node->input[0], b[CODES], b[SCALES], b[ZERO_POINTS]);
        set_groups(g, l);
        qd_onnx_set_integer(g, "K", (int64_t)l->cols);
        qd_onnx_set_integer(g, "N", (int64_t)l->rows);
    } else if (w->form == QD_ONNX_STATIC) {
        char *input = static_input(g, smoothed_input(g, w, node));
        NODE("MatMul", output, input, w->dequantized);
    } else {
        char *a[3];
        dynamic_input(g, smoothed_input(g, w, node), a);
        char *sums = NODE("MatMulInteger", NAME(output, "sums"), a[CODES], b[CODES], a[ZERO_POINTS],
                          b[ZERO_POINTS]);
        char *floats = cast(g, sums, QD_F32);
        char *scales = NODE("Mul", NAME(output, "scales"), a[SCALES], b[SCALES]);
        NODE("Mul", output, floats, scales);
    }
    qd_onnx_set_name(g, node->name);
}

static void replace_linear(qd_onnx_graph *g, const Qd__Node *node, const qd_onnx_weight *w) {
    bool has_bias = node->n_input > 2 && *node->input[2];
    char *product = has_bias ? NAME(node->output[0], "product") : node->output[0];
    if (w->form == QD_ONNX_STATIC)
        round_bias(g, w, node);
    multiply(g, node, w, product);
    if (has_bias)
        NODE("Add", node->output[0], product, node->input[2]);
}

static void replace_gather(qd_onnx_graph *g, const Qd__Node *node, const qd_onnx_weight *w) {
    const qd_layout *l = &w->placed->layout;
    char *output = node->output[0], *indices = node->input[1], *rows[3];
    if (w->form == QD_ONNX_GROUPS) {
        NODE("GatherBlockQuantized", output, w->inputs[CODES], indices, w->inputs[SCALES],
             w->inputs[ZERO_POINTS]);
        set_groups(g, l);
    } else {
        for (size_t i = 0; i < QD_COUNT(rows); i++)
            rows[i] = w->inputs[i] && (i == CODES || l->units > 1)
                          ? NODE("Gather", NAME(w->inputs[i], "rows"), w->inputs[i], indices)
                          : w->inputs[i];
        decode(g, rows, w->used_as, output);
    }
    qd_onnx_set_name(g, node->name);
}

/* ---- The graph ---- */

/* The weight, if the value is one whose readers are all replaced. */
static const qd_onnx_weight *replaced(const qd_onnx_graph *g, const char *name) {
    const qd_onnx_weight *w = qd_onnx_weight_named(g, name);
    return w && w->form > QD_ONNX_DECODED ? w : NULL;
}

static bool is_quantized(const qd_onnx_graph *g, const Qd__Tensor *tensor) {
    return tensor && tensor->has_listed && g->weights[tensor->listed].form;
}

static void rewrite_node(qd_onnx_graph *g, Qd__Node *node) {
    if (is_quantized(g, qd_onnx_constant(node)) ||
        (qd_onnx_is_alias(g, node) && replaced(g, node->output[0])))
        return;
    const qd_onnx_weight *table = node->n_input > 1 ? replaced(g, node->input[0]) : NULL,
                         *w = node->n_input > 1 ? replaced(g, node->input[1]) : NULL;
    if (table) {
        replace_gather(g, node, table);
    } else if (w && w->role == QD_ONNX_LINEAR) {
        replace_linear(g, node, w);
    } else {
        if (w) {
            round_bias(g, w, node);
            node->input[0] = static_input(g, node->input[0]);
            node->input[1] = w->dequantized;
        }
        keep_node(g, node);
    }
}

/* An input with an initializer is one that a caller may replace, which a quantized one cannot be.
 * In an old model it says nothing, and would only stop a runtime from folding constants. */
static void drop_inputs(const qd_onnx_graph *g, Qd__Graph *main, bool is_old) {
    size_t kept = 0;
    for (size_t i = 0; i < main->n_input; i++) {
        const char *name = main->input[i]->name;
        const qd_onnx_weight *w = name ? qd_onnx_weight_named(g, name) : NULL;
        if (!w || !(w->form || is_old))
            main->input[kept++] = main->input[i];
    }
    main->n_input = kept;
}

static void import_ort_domain(qd_onnx_graph *g, Qd__Model *model) {
    size_t count = model->n_opset_import;
    for (size_t i = 0; i < count; i++)
        if (model->opset_import[i]->domain &&
            !strcmp(model->opset_import[i]->domain, QD_ORT_DOMAIN))
            return;
    Qd__Opset **list = qd_onnx_allocate(&g->onnx, (count + 1) * sizeof(Qd__Opset *)),
              *added = qd_onnx_allocate(&g->onnx, sizeof *added);
    if (!list || !added)
        return;
    qd__opset__init(added);
    added->domain = QD_ORT_DOMAIN;
    added->has_version = true;
    added->version = 1;
    model->opset_import = memcpy(list, model->opset_import, count * sizeof(Qd__Opset *));
    list[model->n_opset_import++] = added;
}

/* Hands the list's items to the model. */
static void *finish_list(qd_onnx_graph *g, qd_list *list, size_t *count) {
    void *items =
        list->items ? qd_arena_own(&g->onnx.arena, list->items, free, &g->onnx.fault) : NULL;
    *count = items ? list->count : 0;
    *list = (qd_list){0};
    return items;
}

static bool rewrite_subgraph(void *context, void *graph);

/* A weight's parts take its place, in the graph that owns it. That comes first, since subgraphs
 * need their names. */
static void rewrite_graph(qd_onnx_graph *g, Qd__Graph *graph) {
    qd_list outer_nodes = g->nodes, outer_initializers = g->initializers;
    g->nodes = g->initializers = (qd_list){0};
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (!is_quantized(g, graph->initializer[i]))
            qd_onnx_keep(g, &g->initializers, graph->initializer[i]);
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (is_quantized(g, graph->initializer[i]))
            add_weight(g, &g->weights[graph->initializer[i]->listed], graph->initializer[i]->name);
    for (size_t i = 0; i < graph->n_node; i++) {
        const Qd__Tensor *constant = qd_onnx_constant(graph->node[i]);
        if (is_quantized(g, constant))
            add_weight(g, &g->weights[constant->listed], graph->node[i]->output[0]);
    }
    for (size_t i = 0; i < graph->n_node; i++)
        if (qd_onnx_each_subgraph(graph->node[i], rewrite_subgraph, g))
            rewrite_node(g, graph->node[i]);
    graph->node = finish_list(g, &g->nodes, &graph->n_node);
    graph->initializer = finish_list(g, &g->initializers, &graph->n_initializer);
    g->nodes = outer_nodes;
    g->initializers = outer_initializers;
}

static bool rewrite_subgraph(void *context, void *graph) {
    qd_onnx_graph *g = context;
    qd_onnx_scope scope;
    if (qd_onnx_enter(g, graph, &scope, &g->onnx.fault))
        rewrite_graph(g, graph);
    qd_onnx_leave(g);
    return !g->onnx.fault.code;
}

void qd_onnx_rewrite(qd_onnx_graph *g) {
    Qd__Model *model = g->onnx.model;
    Qd__Graph *main = model->graph;
    bool changes = false;
    for (qd_onnx_weight *w = g->weights; w < g->weights + g->given->tensors.count; w++)
        changes |= w->form != QD_ONNX_KEPT;
    rewrite_graph(g, main);
    bool is_old = changes && model->ir_version < FREE_INITIALIZERS_IR;
    drop_inputs(g, main, is_old);
    model->ir_version = is_old ? FREE_INITIALIZERS_IR : model->ir_version;
    if (g->uses_ort_domain)
        import_ort_domain(g, model);
}
