/* The blocks of a model, in order: its tables, its layers, and the norm before its output. */
#include "forward/builder.h"

_Static_assert((int)QD_MAX_EXPERTS <= (int)QD_MAX_ROUTED_SCORES, "the router takes every expert");

static const qd_operand none;

/* ---- Feed-forward blocks ---- */

/* `gate` is the role of the first matrix, which the second follows. */
static qd_operand gated(qd_builder *b, qd_operand x, qd_role gate) {
    static const qd_function functions[] = {[QD_SILU] = QD_SILU_FUNCTION,
                                            [QD_GELU] = QD_GELU_FUNCTION,
                                            [QD_UNGATED_GELU] = QD_GELU_FUNCTION,
                                            [QD_CLAMPED_SILU] = QD_CLAMPED_SILU_FUNCTION};
    qd_activation activation = b->view->model.arch->activation;
    qd_operand p[2];
    qd_emit_group(b, x, (qd_role[]){gate, gate + 1, 0}, p);
    if (activation == QD_UNGATED_GELU)
        return qd_emit_activation(b, functions[activation], p[1], none);
    if (!p[0].width) {
        p[0] = qd_columns(p[1], 0, p[1].width / 2);
        p[1] = qd_columns(p[1], p[0].width, p[0].width);
    }
    return qd_emit_activation(b, functions[activation], p[0], p[1]);
}

/* The output of `experts`, if they ran beside this block, joins its own. */
static void feed_forward(qd_builder *b, qd_operand input, qd_operand experts) {
    qd_next_block(b);
    qd_operand output =
        qd_emit_output(b, gated(b, qd_emit_norm(b, input, QD_FFN_NORM), QD_GATE), QD_DOWN);
    if (experts.value) {
        experts = qd_emit_norm(b, experts, QD_EXPERTS_POST_NORM);
        output = qd_emit_add(b, experts, 1, qd_emit_norm(b, output, QD_DENSE_POST_NORM));
    }
    qd_emit_residual(b, output, QD_DOWN, QD_FFN_POST_NORM);
}

static void shared_expert(qd_builder *b, qd_operand input) {
    qd_next_block(b);
    qd_operand x = qd_emit_norm(b, input, QD_FFN_NORM), inner = gated(b, x, QD_SHARED_GATE),
               router = qd_vector_weights(b, QD_SHARED_ROUTER);
    if (router.value) {
        qd_operand score =
            qd_emit(b, (qd_node){{.kind = QD_OP_DOT}, {x, router}, .out = qd_new_computed(b, 1)});
        inner =
            qd_emit_multiply(b, 1, inner, qd_emit_activation(b, QD_SIGMOID_FUNCTION, score, none));
    }
    qd_emit_residual(b, qd_emit_output(b, inner, QD_SHARED_DOWN), QD_SHARED_DOWN, 0);
}

/* ---- Routed experts ---- */

static qd_operand router(qd_builder *b, qd_role norm) {
    const uint64_t *s = b->sizes;
    qd_next_block(b);
    /* A norm of the router's own leaves a length of 1. */
    bool has_own_norm = qd_has_weight(b, QD_ROUTER_NORM);
    qd_operand x = qd_emit_norm(b, b->hidden, has_own_norm ? QD_ROUTER_NORM : norm);
    x = qd_emit_multiply(b, has_own_norm ? 1 / sqrtf((float)x.width) : 1, x, none);
    x = qd_emit_matmul(b, (qd_op){QD_OP_MATMUL, .matmul.is_exact = true}, x,
                       qd_matrix_weights(b, QD_ROUTER));
    qd_node node = {{QD_OP_ROUTE, .route = {(uint32_t)s[QD_GROUPS], (uint32_t)s[QD_ROUTED_GROUPS],
                                            b->view->model.arch->routes_by_sigmoid}},
                    .in = {qd_emit_add(b, x, 1, qd_bias_weights(b, QD_ROUTER))}};
    node.in[1] = qd_vector_weights(b, QD_CHOICE_BIAS);
    node.in[2] = qd_vector_weights(b, QD_EXPERT_SCALES);
    node.out = qd_new_computed(b, 2 * s[QD_ROUTED]);
    return qd_emit(b, node);
}

/* Returns their output if a norm awaits it; otherwise it joins the hidden state. */
static qd_operand routed_experts(qd_builder *b) {
    qd_role norm = qd_has_weight(b, QD_EXPERTS_NORM) ? QD_EXPERTS_NORM : QD_FFN_NORM;
    bool joins = !qd_has_weight(b, QD_EXPERTS_POST_NORM);
    float scale = b->view->scalings[QD_RESIDUAL_SCALE] * b->view->scalings[QD_ROUTED_SCALE];
    qd_operand choices = router(b, norm);
    qd_next_block(b);
    qd_operand share = qd_new_computed(b, 1), sum = qd_new_computed(b, b->hidden.width),
               x = qd_emit_output(b, gated(b, qd_emit_norm(b, b->hidden, norm), QD_EXPERT_GATE),
                                  QD_EXPERT_DOWN);
    x = qd_emit_multiply(b, scale, qd_emit_add(b, x, 1, qd_bias_weights(b, QD_EXPERT_DOWN)), share);
    b->block.experts = (qd_experts){b->sizes[QD_EXPERTS],
                                    b->sizes[QD_ROUTED],
                                    qd_carry(b, choices),
                                    share.value,
                                    x.value,
                                    joins ? b->hidden.value : 0,
                                    sum.value};
    if (!joins)
        return sum;
    b->block.residual_scale = scale;
    b->hidden = sum;
    return none;
}

/* ---- A layer's own input: (its part of a second table + a normed projection of the embeddings) /
 * √2. The table's scale has its share of that. ---- */

static void layer_input(qd_builder *b, qd_operand embeddings, qd_operand part) {
    qd_next_block(b);
    qd_value rows = {QD_WEIGHT_ROWS, embeddings.width, QD_LAYER_PROJECTION,
                     .first_row = b->layer * part.width, .rows = part.width};
    qd_operand x = qd_emit_matmul(b, (qd_op){.kind = QD_OP_MATMUL}, embeddings,
                                  qd_new_value(b, rows)),
               gate = {0};
    x = qd_emit_norm(b, qd_emit_multiply(b, 1 / sqrtf((float)embeddings.width), x, none),
                     QD_LAYER_PROJECTION_NORM);
    x = qd_emit_add(b, part, (float)M_SQRT1_2, x);
    qd_emit_group(b, b->hidden, (qd_role[]){QD_INPUT_GATE, 0}, &gate);
    x = qd_emit_activation(b, QD_GELU_FUNCTION, gate, x);
    qd_emit_residual(b, qd_emit_output(b, x, QD_INPUT_OUTPUT), QD_INPUT_OUTPUT, QD_INPUT_POST_NORM);
}

/* ---- The whole ---- */

/* Returns the first of its values. */
static qd_operand look_up(qd_builder *b, qd_role role, float scale, size_t count, size_t width) {
    qd_operand first = qd_new_computed(b, width);
    for (size_t i = 1; i < count; i++)
        qd_new_computed(b, width);
    b->graph->lookups[b->graph->lookup_count++] =
        (qd_lookup){role, role == QD_POSITIONS, scale, first.value, (uint32_t)count};
    return first;
}

static void build_layer(qd_builder *b, qd_operand embeddings, qd_operand first_part) {
    b->features = qd_features_at(&b->view->hp, b->layer);
    qd_layer_sizes(&b->view->hp, b->layer, b->sizes);
    qd_operand input = b->hidden;
    qd_build_mixer(b);
    input = b->features & QD_PARALLEL_BLOCKS ? input : b->hidden;
    qd_operand experts = qd_has_weight(b, QD_ROUTER) ? routed_experts(b) : none;
    if (qd_has_weight(b, QD_DOWN))
        feed_forward(b, input, experts);
    if (qd_has_weight(b, QD_SHARED_DOWN))
        shared_expert(b, input);
    if (first_part.value) {
        first_part.value += (uint32_t)b->layer;
        layer_input(b, embeddings, first_part);
    }
    b->hidden = qd_emit_multiply(b, 1, b->hidden, qd_vector_weights(b, QD_LAYER_SCALE));
    b->block.ends_layer = true;
}

bool qd_build_graph(const qd_model_view *view, qd_graph *graph, qd_error *error) {
    const uint64_t *s = view->hp.sizes;
    qd_builder b = {view, graph, error, .failed = false};
    *graph = (qd_graph){0};
    qd_new_computed(&b, 0); /* value 0, which is none */
    qd_operand embeddings =
                   look_up(&b, QD_EMBEDDING, view->scalings[QD_EMBEDDING_SCALE], 1, s[QD_WIDTH]),
               first_part = none;
    if (s[QD_LAYER_INPUT_WIDTH])
        first_part = look_up(&b, QD_LAYER_EMBEDDING, sqrtf((float)s[QD_LAYER_INPUT_WIDTH] / 2),
                             s[QD_LAYERS], s[QD_LAYER_INPUT_WIDTH]);
    b.hidden = embeddings;
    if (qd_has_weight(&b, QD_POSITIONS)) {
        qd_operand positions = look_up(&b, QD_POSITIONS, 1, 1, s[QD_WIDTH]);
        qd_next_block(&b);
        b.hidden = qd_emit_add(&b, embeddings, 1, positions);
    }
    for (; !b.failed && b.layer < s[QD_LAYERS]; b.layer++)
        build_layer(&b, embeddings, first_part);
    qd_next_block(&b);
    b.layer = 0;
    qd_operand output = qd_emit_norm(&b, b.hidden, QD_OUTPUT_NORM);
    b.hidden = none;
    qd_next_block(&b);
    graph->output = qd_carry(&b, output);
    return !b.failed && qd_place_values(graph, error);
}
