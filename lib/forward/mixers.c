/* The blocks that mix tokens: attention, with grouped queries or from a latent, DeltaNet and Mamba
 * 2. Each function returns what the block's last matrix takes. */
#include "forward/builder.h"

#define LENGTH_EPSILON 1e-6f

static const qd_operand none;

/* ---- Attention ---- */

static size_t window_of(const qd_builder *b) {
    return b->features & QD_GLOBAL ? 0 : b->view->hp.window;
}

/* It turns each head from column `first` on. */
static qd_operand rope(qd_builder *b, qd_operand x, size_t first, double growth) {
    const qd_hparams *hp = &b->view->hp;
    if (b->features & QD_UNROTATED)
        return x;
    qd_op op = {QD_OP_ROPE, .rope = {(uint32_t)first, (uint32_t)b->sizes[QD_ROPE_WIDTH],
                                     b->view->rope_order == QD_ROPE_NEIGHBOURS, growth,
                                     hp->rope.original_context}};
    qd_value table = {QD_ROTATIONS, qd_rotated_width(hp),
                      .first_row = hp->local_theta != 0 && window_of(b)};
    return qd_emit(b, (qd_node){op, .in = {x, qd_new_value(b, table)}});
}

static qd_operand attend(qd_builder *b, qd_operand queries, qd_operand keys, qd_operand values) {
    qd_node node = {
        {QD_OP_ATTENTION, .attention = {b->view->scalings[QD_SCORE_SCALE],
                                        (float)b->view->hp.score_cap, (uint32_t)window_of(b)}},
        .in = {queries, keys, values, qd_vector_weights(b, QD_SINKS)}};
    node.state = qd_new_value(
        b, (qd_value){QD_KV_CACHE, .width = (size_t)keys.heads * (keys.width + values.width)});
    node.out = qd_as_heads(qd_new_computed(b, (size_t)queries.heads * values.width), queries.heads);
    return qd_emit(b, node);
}

/* Its gains tell whether it is of each head, or of all. */
static qd_operand norm_heads(qd_builder *b, qd_operand x, qd_role role) {
    qd_operand gains = qd_vector_weights(b, role);
    return gains.value
               ? qd_as_heads(qd_emit_norm_with(b, gains.width == x.width ? x : qd_as_heads(x, 1),
                                               gains, none),
                             x.heads)
               : x;
}

static qd_operand attention(qd_builder *b, qd_operand x) {
    enum { Q, K, V, FUSED, PARTS };
    const uint64_t *s = b->sizes;
    qd_role roles[] = {QD_QUERY, QD_KEY, QD_VALUE, QD_FUSED_VALUE, 0};
    qd_operand p[PARTS], *kept = b->kept_keys[(b->features & QD_GLOBAL) != 0];
    qd_emit_group(b, x, roles, p);
    if (p[FUSED].width) {
        p[Q] = qd_columns(p[FUSED], 0, s[QD_Q_WIDTH]);
        p[K] = qd_columns(p[FUSED], s[QD_Q_WIDTH], s[QD_KV_WIDTH]);
        p[V] = qd_columns(p[FUSED], s[QD_Q_WIDTH] + s[QD_KV_WIDTH], s[QD_KV_WIDTH]);
        roles[K] = roles[V] = QD_FUSED_VALUE;
    } else if (b->features & QD_KEYS_ARE_VALUES) {
        p[V] = p[K];
        roles[V] = QD_KEY;
    }
    qd_operand heads = qd_as_heads(p[Q], s[QD_HEADS]),
               queries = qd_of_each_head(heads, 0, s[QD_HEAD_WIDTH]);
    queries = rope(b, norm_heads(b, queries, QD_QUERY_NORM), 0, b->view->hp.query_growth);
    if (!(b->features & QD_REUSES_KEYS)) {
        qd_operand keys = qd_as_heads(p[K], s[QD_KV_HEADS]),
                   values = qd_as_heads(p[V], s[QD_KV_HEADS]);
        kept[0] = qd_emit_cached(b, rope(b, norm_heads(b, keys, QD_KEY_NORM), 0, 0), roles[K]);
        kept[1] = qd_emit_cached(
            b, b->features & QD_VALUE_NORMS ? qd_emit_norm_with(b, values, none, none) : values,
            roles[V]);
    }
    qd_operand mixed = attend(b, queries, kept[0], kept[1]);
    return b->features & QD_GATED_ATTENTION
               ? qd_emit_activation(b, QD_SIGMOID_FUNCTION,
                                    qd_of_each_head(heads, s[QD_HEAD_WIDTH], s[QD_HEAD_WIDTH]),
                                    mixed)
               : mixed;
}

static void copy(qd_builder *b, qd_operand to, qd_operand from) {
    qd_emit(b, (qd_node){{QD_OP_MULTIPLY, .factor = 1}, {from}, .out = to});
}

/* RoPE turns the end of each head, which all keys share. */
static qd_operand latent_attention(qd_builder *b, qd_operand x) {
    enum { Q, Q_DOWN, LATENT, K = 0, V, BOTH, PARTS };
    const uint64_t *s = b->sizes;
    size_t heads = s[QD_HEADS], rank = s[QD_KV_RANK], unturned = s[QD_UNTURNED_WIDTH];
    qd_operand down[PARTS], up[PARTS];
    qd_emit_group(b, x, (qd_role[]){QD_QUERY, QD_QUERY_DOWN, QD_LATENT, 0}, down);
    if (s[QD_Q_RANK])
        qd_emit_group(b, qd_emit_norm(b, down[Q_DOWN], QD_QUERY_RANK_NORM),
                      (qd_role[]){QD_QUERY_UP, 0}, &down[Q]);
    qd_emit_group(b, qd_emit_norm(b, qd_columns(down[LATENT], 0, rank), QD_LATENT_NORM),
                  (qd_role[]){QD_KEY_UP, QD_VALUE_UP, QD_KEY_VALUE_UP, 0}, up);
    qd_operand both = qd_as_heads(up[BOTH], heads),
               keys = qd_as_heads(qd_new_computed(b, s[QD_Q_WIDTH]), heads);
    copy(b, qd_of_each_head(keys, 0, unturned),
         both.width ? qd_of_each_head(both, 0, unturned) : qd_as_heads(up[K], heads));
    copy(b, qd_of_each_head(keys, unturned, s[QD_ROPE_WIDTH]),
         rope(b, qd_columns(down[LATENT], rank, s[QD_ROPE_WIDTH]), 0, 0));
    return attend(b, rope(b, qd_as_heads(down[Q], heads), unturned, 0), keys,
                  both.width ? qd_of_each_head(both, unturned, s[QD_VALUE_WIDTH])
                             : qd_as_heads(up[V], heads));
}

/* ---- Recurrences. Their queries, keys and values first pass a convolution and a SiLU. ---- */

static qd_operand convolve(qd_builder *b, qd_operand x) {
    qd_node node = {{.kind = QD_OP_CONVOLUTION}, .in = {x, qd_vector_weights(b, QD_CONVOLUTION)}};
    node.in[2] = qd_bias_weights(b, QD_CONVOLUTION);
    node.state = qd_new_value(
        b, (qd_value){QD_RECURRENT_STATE, .width = (b->sizes[QD_CONV_LENGTH] - 1) * x.width});
    return qd_emit_activation(b, QD_SILU_FUNCTION, qd_emit(b, node), none);
}

/* `qkv` has the queries and the keys as heads, and the values. */
static qd_operand scan(qd_builder *b, qd_op op, const qd_operand qkv[3], qd_operand steps,
                       qd_operand last) {
    const uint64_t *s = b->sizes;
    steps = qd_emit_add(b, steps, 1, qd_vector_weights(b, QD_STEP_BIAS));
    qd_node node = {op, .in = {qkv[0], qkv[1], qd_as_heads(qkv[2], s[QD_STATE_HEADS]), steps,
                               qd_vector_weights(b, QD_DECAY), last}};
    node.state = qd_new_value(
        b, (qd_value){QD_RECURRENT_STATE, .width = s[QD_STATE_WIDTH] * s[QD_STATE_INNER]});
    node.out = qd_as_heads(qd_new_computed(b, s[QD_STATE_INNER]), s[QD_STATE_HEADS]);
    return qd_emit(b, node);
}

/* Each head gets a length of 1 / sqrt(`square_factor`). */
static qd_operand normalize(qd_builder *b, qd_operand x, float square_factor) {
    return qd_emit(b, (qd_node){{QD_OP_NORM, .norm = {QD_L2_NORM, LENGTH_EPSILON, square_factor}},
                                .in = {qd_as_heads(x, b->sizes[QD_STATE_GROUPS])}});
}

/* A matrix for several parts gives each key's share of them all together. This sorts its output by
 * part. `widths` are those of the whole parts, and end with 0. */
static qd_operand sort_by_part(qd_builder *b, qd_operand fused, const size_t *widths) {
    size_t keys = b->sizes[QD_STATE_GROUPS];
    qd_operand sorted = qd_new_computed(b, fused.width);
    for (size_t first = 0; *widths; first += *widths++)
        copy(b, qd_as_heads(qd_columns(sorted, first, *widths), keys),
             qd_of_each_head(qd_as_heads(fused, keys), first / keys, *widths / keys));
    return sorted;
}

/* One matrix may give the queries, keys, values and gates; and one the strengths and steps. */
static qd_operand delta_net(qd_builder *b, qd_operand x) {
    enum { QKV, GATES, FUSED, STEPS, STRENGTHS, PARTS };
    const uint64_t *s = b->sizes;
    size_t heads = s[QD_STATE_HEADS], keys = s[QD_STATE_GROUPS] * s[QD_STATE_WIDTH],
           inner = s[QD_STATE_INNER];
    qd_operand p[PARTS], qkv[3];
    qd_emit_group(
        b, x, (qd_role[]){QD_FUSED_VALUE, QD_STATE_GATE, QD_STATE_INPUT, QD_STEP, QD_STRENGTH, 0},
        p);
    if (p[FUSED].width) {
        p[QKV] = sort_by_part(b, p[FUSED], (size_t[]){keys, keys, inner, inner, 0});
        p[GATES] = qd_columns(p[QKV], s[QD_CONV_WIDTH], inner);
    }
    if (!p[STRENGTHS].width) {
        qd_operand both = sort_by_part(b, p[STEPS], (size_t[]){heads, heads, 0});
        p[STRENGTHS] = qd_columns(both, 0, heads);
        p[STEPS] = qd_columns(both, heads, heads);
    }
    x = convolve(b, qd_columns(p[QKV], 0, s[QD_CONV_WIDTH]));
    qkv[0] = normalize(b, qd_columns(x, 0, keys), (float)s[QD_STATE_WIDTH]);
    qkv[1] = normalize(b, qd_columns(x, keys, keys), 1);
    qkv[2] = qd_columns(x, 2 * keys, inner);
    qd_op op = {QD_OP_SCAN, .scan = {QD_DELTA_RULE, b->view->delta_heads == QD_HEADS_TAKE_TURNS}};
    x = scan(b, op, qkv, p[STEPS], qd_emit_activation(b, QD_SIGMOID_FUNCTION, p[STRENGTHS], none));
    return qd_emit_activation(b, QD_SILU_FUNCTION, p[GATES],
                              qd_as_heads(qd_emit_norm(b, x, QD_STATE_NORM), 1));
}

/* One matrix gives the gates; the values, keys and queries; and the steps. */
static qd_operand mamba(qd_builder *b, qd_operand x) {
    const uint64_t *s = b->sizes;
    size_t inner = s[QD_STATE_INNER], groups = s[QD_STATE_GROUPS],
           keys = groups * s[QD_STATE_WIDTH];
    qd_operand all = {0};
    qd_emit_group(b, x, (qd_role[]){QD_STATE_INPUT, 0}, &all);
    x = convolve(b, qd_columns(all, inner, s[QD_CONV_WIDTH]));
    qd_operand qkv[] = {qd_as_heads(qd_columns(x, inner + keys, keys), groups),
                        qd_as_heads(qd_columns(x, inner, keys), groups), qd_columns(x, 0, inner)};
    x = scan(b, (qd_op){QD_OP_SCAN, .scan.kind = QD_MAMBA_2}, qkv,
             qd_columns(all, inner + s[QD_CONV_WIDTH], s[QD_STATE_HEADS]),
             qd_vector_weights(b, QD_SKIP));
    x = qd_emit_activation(b, QD_SILU_FUNCTION, qd_columns(all, 0, inner), qd_as_heads(x, 1));
    return qd_emit_norm_with(b, qd_as_heads(x, groups),
                             qd_as_heads(qd_vector_weights(b, QD_STATE_NORM), groups), none);
}

void qd_build_mixer(qd_builder *b) {
    bool recurs = b->features & QD_RECURRENT;
    qd_operand (*mix)(qd_builder *, qd_operand) =
        recurs ? (qd_has_weight(b, QD_SKIP) ? mamba : delta_net)
               : (b->sizes[QD_KV_RANK] ? latent_attention : attention);
    qd_role last = recurs ? QD_STATE_OUTPUT : QD_ATTENTION_OUTPUT;
    qd_next_block(b);
    qd_operand mixed = mix(b, qd_emit_norm(b, b->hidden, QD_ATTENTION_NORM));
    qd_emit_residual(b, qd_emit_output(b, mixed, last), last, QD_ATTENTION_POST_NORM);
}
