#include "forward/blocks.h"

#include <assert.h>

enum { MAX_IN_LAYER = 4 };

/* A layer has a block of each kind whose `mark` it has, with whichever of the other tensors. */
static const struct {
    qd_role mark, norm, inputs[QD_MAX_INPUT_MATRICES + 1], small[QD_MAX_SMALL_TENSORS + 1], output,
        post_norm;
} kinds[QD_BLOCK_KINDS] = {
    [QD_ATTENTION] = {.mark = QD_ATTENTION_OUTPUT,
                      .norm = QD_ATTENTION_NORM,
                      .inputs = {QD_QUERY, QD_KEY, QD_VALUE, QD_FUSED_VALUE},
                      .small = {QD_QUERY_NORM, QD_KEY_NORM, QD_SINKS},
                      .output = QD_ATTENTION_OUTPUT,
                      .post_norm = QD_ATTENTION_POST_NORM},
    [QD_LATENT_ATTENTION] = {.mark = QD_LATENT,
                             .norm = QD_ATTENTION_NORM,
                             .inputs = {QD_QUERY, QD_QUERY_DOWN, QD_LATENT},
                             .small = {QD_QUERY_RANK_NORM, QD_QUERY_UP, QD_LATENT_NORM, QD_KEY_UP,
                                       QD_VALUE_UP},
                             .output = QD_ATTENTION_OUTPUT},
    [QD_DELTA_NET] = {.mark = QD_STRENGTH,
                      .norm = QD_ATTENTION_NORM,
                      .inputs = {QD_FUSED_VALUE, QD_STATE_GATE, QD_STEP, QD_STRENGTH},
                      .small = {QD_CONVOLUTION, QD_STEP_BIAS, QD_DECAY, QD_STATE_NORM},
                      .output = QD_STATE_OUTPUT},
    [QD_MAMBA] = {.mark = QD_SKIP,
                  .norm = QD_ATTENTION_NORM,
                  .inputs = {QD_STATE_INPUT},
                  .small = {QD_CONVOLUTION, QD_STEP_BIAS, QD_DECAY, QD_SKIP, QD_STATE_NORM},
                  .output = QD_STATE_OUTPUT},
    [QD_ROUTED_EXPERTS] = {.mark = QD_ROUTER,
                           .norm = QD_FFN_NORM,
                           .inputs = {QD_EXPERT_GATE, QD_EXPERT_UP},
                           .small = {QD_ROUTER, QD_CHOICE_BIAS, QD_ROUTER_NORM, QD_EXPERT_SCALES},
                           .output = QD_EXPERT_DOWN},
    [QD_FEED_FORWARD] = {.mark = QD_DOWN,
                         .norm = QD_FFN_NORM,
                         .inputs = {QD_GATE, QD_UP},
                         .small = {QD_DENSE_POST_NORM, QD_EXPERTS_POST_NORM},
                         .output = QD_DOWN,
                         .post_norm = QD_FFN_POST_NORM},
    [QD_SHARED_EXPERT] = {.mark = QD_SHARED_DOWN,
                          .norm = QD_FFN_NORM,
                          .inputs = {QD_SHARED_GATE, QD_SHARED_UP},
                          .small = {QD_SHARED_ROUTER},
                          .output = QD_SHARED_DOWN},
    [QD_LAYER_INPUT] = {.mark = QD_INPUT_OUTPUT,
                        .inputs = {QD_INPUT_GATE},
                        .output = QD_INPUT_OUTPUT,
                        .post_norm = QD_INPUT_POST_NORM},
};

typedef struct listing {
    const qd_arch *arch;
    const qd_hparams *hp;
    qd_blocks *blocks;
    size_t layer;
    const qd_block_spec *keepers[2]; /* of the keys that layers with and without a window reuse */
} listing;

/* ---- One block ---- */

/* 0 if the layer lacks it. */
static qd_role if_present(const listing *l, qd_role role) {
    return qd_has_tensor(l->hp, qd_spec_for(l->arch, role, false), l->layer) ? role : 0;
}

static void copy_present(const listing *l, const qd_role *from, qd_role *to) {
    for (; *from; from++)
        if (if_present(l, *from))
            *to++ = *from;
}

/* Room for what lies between the projections and `inner`. */
static size_t work_width(const qd_block_spec *b) {
    const uint64_t *s = b->sizes;
    switch (b->kind) {
    case QD_ATTENTION:
        return b->features & QD_KEYS_ARE_VALUES ? s[QD_KV_WIDTH] : 0;
    case QD_LATENT_ATTENTION:
        return 2 * s[QD_Q_WIDTH] + s[QD_ATTENDED_WIDTH];
    case QD_DELTA_NET:
    case QD_MAMBA:
        return s[QD_CONV_WIDTH];
    default:
        return 0;
    }
}

static qd_block_spec *add_block(const listing *l, qd_block_kind kind) {
    qd_block_spec *b = &l->blocks->items[l->blocks->count++];
    bool has_own_norm = kind == QD_ROUTED_EXPERTS && if_present(l, QD_EXPERTS_NORM);
    *b = (qd_block_spec){.kind = kind,
                         .norm = has_own_norm ? QD_EXPERTS_NORM : if_present(l, kinds[kind].norm),
                         .output = kinds[kind].output,
                         .post_norm = if_present(l, kinds[kind].post_norm),
                         .layer = l->layer,
                         .features = qd_features_at(l->hp, l->layer)};
    qd_layer_sizes(l->hp, l->layer, b->sizes);
    copy_present(l, kinds[kind].inputs, b->inputs);
    copy_present(l, kinds[kind].small, b->small);
    for (size_t i = 0; b->inputs[i]; i++)
        b->projected_width += b->input_widths[i] =
            b->sizes[qd_spec_for(l->arch, b->inputs[i], false)->rows];
    b->inner_width = b->sizes[qd_spec_for(l->arch, b->output, false)->cols];
    b->work_width = work_width(b);
    return b;
}

/* ---- What blocks hand on ---- */

static void give_room(qd_blocks *blocks, qd_block_spec *b, qd_carry carry, size_t width) {
    b->carry = carry;
    b->carried_at = blocks->carried_width;
    blocks->carried_width += b->carried_width = width;
}

static void share_room(qd_block_spec *b, qd_carry carry, const qd_block_spec *owner) {
    b->carry = carry;
    b->carried_at = owner->carried_at;
    b->carried_width = owner->carried_width;
}

/* What passes between neighbours has the same room in every layer. */
static void pair_up(qd_blocks *blocks, qd_block_spec *second, qd_carry keeps, qd_carry takes) {
    qd_block_spec *first = second - 1, *earlier = blocks->items;
    while (earlier < first && earlier->carry != keeps)
        earlier++;
    if (earlier < first)
        share_room(first, keeps, earlier);
    else
        give_room(blocks, first, keeps, first->sizes[QD_WIDTH]);
    share_room(second, takes, first);
}

/* The last two layers that have keys of their own keep them. */
static void connect_keys(listing *l, qd_block_spec *b) {
    const qd_block_spec **keeper = &l->keepers[(b->features & QD_GLOBAL) != 0];
    if (b->features & QD_REUSES_KEYS) {
        assert(*keeper);
        share_room(b, QD_TAKES_KEYS, *keeper);
    } else if (l->layer + 2 + b->sizes[QD_REUSING_LAYERS] >= b->sizes[QD_LAYERS]) {
        give_room(l->blocks, b, QD_KEEPS_KEYS, 2 * b->sizes[QD_KV_WIDTH]);
        *keeper = b;
    }
}

static void connect(listing *l, qd_block_spec *b) {
    if (b->kind == QD_ATTENTION && b->sizes[QD_REUSING_LAYERS])
        connect_keys(l, b);
    else if (b->kind == QD_SHARED_EXPERT ||
             (b->kind == QD_FEED_FORWARD && b->features & QD_PARALLEL_BLOCKS))
        pair_up(l->blocks, b, QD_KEEPS_INPUT, QD_TAKES_INPUT);
    else if (b->kind == QD_FEED_FORWARD && if_present(l, QD_EXPERTS_POST_NORM))
        pair_up(l->blocks, b, QD_KEEPS_OUTPUT, QD_TAKES_OUTPUT);
    else if (b->kind == QD_LAYER_INPUT)
        give_room(l->blocks, b, QD_TAKES_LAYER_INPUT, b->inner_width);
}

bool qd_list_blocks(const qd_arch *arch, const qd_hparams *hp, qd_blocks *blocks, qd_error *error) {
    *blocks = (qd_blocks){
        qd_allocate(MAX_IN_LAYER * hp->sizes[QD_LAYERS], sizeof *blocks->items, error), .count = 0};
    listing l = {arch, hp, blocks, .layer = 0};
    for (; blocks->items && l.layer < hp->sizes[QD_LAYERS]; l.layer++) {
        for (qd_block_kind kind = if_present(&l, QD_LATENT) ? QD_LATENT_ATTENTION : 0;
             kind < QD_BLOCK_KINDS; kind++)
            if (if_present(&l, kinds[kind].mark))
                connect(&l, add_block(&l, kind));
        blocks->items[blocks->count - 1].ends_layer = true;
    }
    return blocks->items != NULL;
}
