/* The readers of models need libraries that a cross build lacks. So this file stands in for them,
 * with a layer of each kind, and the library's own code makes the ops. */
#include "blocks.h"

#include "forward/builder.h"
#include "forward/frame.h"
#include "seeded.h"

/* More than one span of a scan; nothing is a multiple of a vector. */
enum { LENGTH = 35, TOKENS = 2 * LENGTH, MAX_TENSORS = 20 };

typedef struct tensor_shape {
    qd_role role;
    qd_size rows, cols;
} tensor_shape;

typedef struct layer_kind {
    qd_arch arch;
    unsigned features;
    bool has_biases, is_latent, rounds_inputs;
    tensor_shape tensors[MAX_TENSORS];
} layer_kind;

// clang-format off
#define NORM(role) {role, QD_ONE, QD_WIDTH}
#define GATED(gate, inner) {gate, inner, QD_WIDTH}, {(gate) + 1, inner, QD_WIDTH}, {(gate) + 2, QD_WIDTH, inner}
#define ATTENTION(queries) \
    {QD_QUERY, queries, QD_WIDTH}, {QD_KEY, QD_KV_WIDTH, QD_WIDTH}, {QD_VALUE, QD_KV_WIDTH, QD_WIDTH}, \
    {QD_ATTENTION_OUTPUT, QD_WIDTH, QD_Q_WIDTH}
#define EXPERTS {QD_ROUTER, QD_EXPERTS, QD_WIDTH}, GATED(QD_EXPERT_GATE, QD_FFN_WIDTH)
#define RECURRENCE \
    {QD_CONVOLUTION, QD_CONV_WIDTH, QD_CONV_LENGTH}, {QD_STEP_BIAS, QD_ONE, QD_STATE_HEADS}, \
    {QD_DECAY, QD_ONE, QD_STATE_HEADS}, {QD_STATE_OUTPUT, QD_WIDTH, QD_STATE_INNER}

static const layer_kind layers[] = {
    {{.activation = QD_SILU}, QD_GATED_ATTENTION | QD_VALUE_NORMS, .rounds_inputs = true,
     .tensors = {ATTENTION(QD_GATED_Q_WIDTH), {QD_QUERY_NORM, QD_ONE, QD_HEAD_WIDTH}, {QD_KEY_NORM, QD_ONE, QD_KV_WIDTH},
                 NORM(QD_ATTENTION_POST_NORM), GATED(QD_GATE, QD_FFN_WIDTH), {QD_LAYER_SCALE, QD_ONE, QD_ONE}}},
    {{.activation = QD_UNGATED_GELU, .has_layer_norms = true}, QD_PARALLEL_BLOCKS | QD_GLOBAL, .has_biases = true,
     .tensors = {{QD_FUSED_VALUE, QD_QKV_WIDTH, QD_WIDTH}, {QD_ATTENTION_OUTPUT, QD_WIDTH, QD_Q_WIDTH},
                 {QD_UP, QD_FFN_WIDTH, QD_WIDTH}, {QD_DOWN, QD_WIDTH, QD_FFN_WIDTH}}},
    {{.activation = QD_CLAMPED_SILU}, .has_biases = true,
     .tensors = {ATTENTION(QD_Q_WIDTH), {QD_SINKS, QD_ONE, QD_HEADS}, EXPERTS, {QD_EXPERT_SCALES, QD_ONE, QD_EXPERTS}}},
    {{.activation = QD_SILU, .routes_by_sigmoid = true}, .is_latent = true,
     .tensors = {{QD_QUERY, QD_Q_WIDTH, QD_WIDTH}, {QD_LATENT, QD_LATENT_WIDTH, QD_WIDTH}, {QD_LATENT_NORM, QD_ONE, QD_KV_RANK},
                 {QD_KEY_UP, QD_Q_WIDTH, QD_UNTURNED_WIDTH}, {QD_VALUE_UP, QD_Q_WIDTH, QD_KV_RANK},
                 {QD_ATTENTION_OUTPUT, QD_WIDTH, QD_Q_WIDTH}, EXPERTS, {QD_CHOICE_BIAS, QD_ONE, QD_EXPERTS},
                 GATED(QD_SHARED_GATE, QD_FFN_WIDTH), NORM(QD_SHARED_ROUTER)}},
    {{.activation = QD_GELU}, QD_RECURRENT,
     .tensors = {{QD_FUSED_VALUE, QD_CONV_WIDTH, QD_WIDTH}, {QD_STATE_GATE, QD_STATE_INNER, QD_WIDTH},
                 {QD_STEP, QD_STATE_HEADS, QD_WIDTH}, {QD_STRENGTH, QD_STATE_HEADS, QD_WIDTH}, RECURRENCE,
                 {QD_STATE_NORM, QD_ONE, QD_STATE_WIDTH}, GATED(QD_GATE, QD_FFN_WIDTH)}},
    {{.activation = QD_SILU}, QD_RECURRENT,
     .tensors = {{QD_STATE_INPUT, QD_MAMBA_WIDTH, QD_WIDTH}, RECURRENCE, {QD_SKIP, QD_ONE, QD_STATE_HEADS},
                 {QD_STATE_NORM, QD_ONE, QD_STATE_INNER}}},
};

static const uint64_t sizes[QD_SIZE_COUNT] = {
    [QD_LAYERS] = 1, [QD_WIDTH] = 22, [QD_FFN_WIDTH] = 37, [QD_HEADS] = 4, [QD_KV_HEADS] = 2, [QD_HEAD_WIDTH] = 18,
    [QD_ROPE_WIDTH] = 10, [QD_EXPERTS] = 6, [QD_ROUTED] = 2, [QD_GROUPS] = 3, [QD_ROUTED_GROUPS] = 2,
    [QD_CONV_LENGTH] = 4, [QD_STATE_WIDTH] = 7, [QD_STATE_GROUPS] = 2, [QD_STATE_HEADS] = 4, [QD_STATE_INNER] = 28};
// clang-format on

/* The view's description is the first member of its layer. */
qd_weight qd_weight_of(const qd_model_view *view, qd_role role, bool is_bias, uint64_t layer,
                       size_t expert) {
    static const qd_tensor plain,
        rounding = {.layout.recipe = {.inputs = QD_INT8_INPUTS, .scales_cache = true}};
    (void)layer, (void)expert;
    const layer_kind *l = (const layer_kind *)view->model.arch;
    const tensor_shape *t = l->tensors, norm = NORM(role);
    while (t->role && t->role != role)
        t++;
    t = role == QD_ATTENTION_NORM || role == QD_FFN_NORM || role == QD_OUTPUT_NORM ? &norm : t;
    if (!t->role || (is_bias && !l->has_biases))
        return (qd_weight){0};
    size_t rows = view->hp.sizes[t->rows], cols = view->hp.sizes[t->cols];
    return (qd_weight){l->rounds_inputs ? &rounding : &plain, .rows = is_bias ? 1 : rows,
                       .cols = is_bias && rows > 1 ? rows : cols};
}

/* sizes.c asks for it only where it checks a config. */
const qd_tensor_spec *qd_spec_for(const qd_arch *arch, qd_role role, bool is_bias) {
    (void)arch, (void)role, (void)is_bias;
    abort();
}

static void seed_weights(qd_frame *f) {
    for (size_t i = f->block->first_node; i < f->block->end_node; i++)
        for (size_t j = 0; j < QD_MAX_OP_INPUTS; j++) {
            uint32_t number = qd_node_at(f->graph, i)->in[j].value;
            const qd_value *v = qd_value_at(f->graph, number);
            if (!qd_is_loaded(v))
                continue;
            qd_matrix m = f->values[number] =
                seeded(v->origin == QD_ROTATIONS ? LENGTH : v->rows, v->width, 10 * i + j);
            for (size_t k = 0; k < m.rows * m.cols; k++)
                m.data[k] = v->role == QD_DECAY            ? -fabsf(m.data[k])
                            : v->origin == QD_STATIC_SCALE ? fabsf(m.data[k])
                                                           : m.data[k] / 2;
        }
}

/* All that the block does not compute keeps its seeded values. */
static uint64_t run_block(uint64_t hash, const qd_executor *x, const qd_graph *graph,
                          size_t index) {
    qd_frame f;
    qd_error error;
    require(qd_frame_open(&f, graph, index, (qd_positions){0, LENGTH}, &error), &error);
    seed_weights(&f);
    for (qd_purpose purpose = 0; purpose < QD_PURPOSES; purpose++) {
        qd_matrix room = seeded(TOKENS, qd_room_width(f.block, purpose), index);
        qd_frame_place(&f, x->device, purpose, room.data, TOKENS);
        if (purpose == QD_FOR_GRADIENT)
            seed_values(f.gradients[qd_node_at(graph, f.block->end_node - 1)->out.value], 7);
        require(purpose == QD_FOR_GRADIENT
                    ? qd_frame_backward(x, &f, &error)
                    : qd_frame_forward(x, &f, f.block->first_node, f.block->end_node, &error),
                &error);
        for (size_t i = 0; i < room.rows * room.cols; i++)
            require(isfinite(room.data[i]),
                    &(qd_error){.detail = "a block's values are not finite"});
        hash = hash_matrix(hash, room);
        free(room.data);
    }
    qd_frame_close(&f, x->device);
    return hash;
}

uint64_t run_blocks(qd_engine *engine, const qd_scheme *unused) {
    static qd_model_view view = {.hp = {.norm_epsilon = 1e-5,
                                        .window = 9,
                                        .score_cap = 3,
                                        .query_growth = 0.1,
                                        .rope.original_context = 16},
                                 .scalings = {0.2f, 1, 0.7f, 1, 1.5f}};
    (void)unused;
    uint64_t hash = 1;
    unsigned kinds = 0;
    for (size_t i = 0; i < QD_COUNT(layers); i++) {
        qd_executor x = {
            &qd_cpu_device, {engine->isa, &engine->runner}, i % 2 ? QD_FLOATS : QD_FIXED_POINT};
        qd_graph graph;
        qd_error error;
        view.model.arch = &layers[i].arch;
        view.rope_order = i % 2 ? QD_ROPE_NEIGHBOURS : QD_ROPE_HALVES;
        view.hp.features = layers[i].features;
        memcpy(view.hp.sizes, sizes, sizeof sizes);
        view.hp.sizes[QD_KV_RANK] = layers[i].is_latent ? sizes[QD_HEAD_WIDTH] : 0;
        qd_derive_sizes(view.hp.sizes);
        require(qd_build_graph(&view, &graph, &error), &error);
        for (size_t block = 1; block < graph.blocks.count; block++)
            hash = run_block(hash, &x, &graph, block);
        for (size_t node = 0; node < graph.nodes.count; node++)
            kinds |= 1u << qd_node_at(&graph, node)->op.kind;
        qd_graph_free(&graph);
    }
    require(kinds + 1 == 1u << QD_OP_KINDS, &(qd_error){.detail = "some op is in no block"});
    return hash;
}
