/* What follows from a model's sizes, wherever they were read. */
#include "arch/hparams.h"

static uint64_t or_else(uint64_t size, uint64_t fallback) { return size ? size : fallback; }

void qd_derive_sizes(uint64_t s[QD_SIZE_COUNT]) {
    s[QD_ONE] = 1;
    s[QD_ROPE_WIDTH] = or_else(s[QD_ROPE_WIDTH], s[QD_HEAD_WIDTH]);
    s[QD_VALUE_WIDTH] = or_else(s[QD_VALUE_WIDTH], s[QD_HEAD_WIDTH]);
    s[QD_Q_WIDTH] = s[QD_HEADS] * s[QD_HEAD_WIDTH];
    s[QD_KV_WIDTH] = s[QD_KV_HEADS] * s[QD_HEAD_WIDTH];
    s[QD_QKV_WIDTH] = s[QD_Q_WIDTH] + 2 * s[QD_KV_WIDTH];
    s[QD_GATED_Q_WIDTH] = 2 * s[QD_Q_WIDTH];
    s[QD_ATTENDED_WIDTH] = s[QD_HEADS] * s[QD_VALUE_WIDTH];
    s[QD_UNTURNED_WIDTH] = s[QD_HEAD_WIDTH] - s[QD_ROPE_WIDTH];
    s[QD_KEY_VALUE_UP_WIDTH] = s[QD_HEADS] * s[QD_UNTURNED_WIDTH] + s[QD_ATTENDED_WIDTH];
    s[QD_LATENT_WIDTH] = s[QD_KV_RANK] + s[QD_ROPE_WIDTH];

    s[QD_EXPERT_WIDTH] = or_else(s[QD_EXPERT_WIDTH], s[QD_FFN_WIDTH]);
    s[QD_SHARED_WIDTH] = or_else(s[QD_SHARED_WIDTH], s[QD_SHARED_EXPERTS] * s[QD_EXPERT_WIDTH]);
    s[QD_GATE_UP_WIDTH] = 2 * s[QD_FFN_WIDTH];

    s[QD_CONV_WIDTH] = s[QD_STATE_INNER] + 2 * s[QD_STATE_GROUPS] * s[QD_STATE_WIDTH];
    s[QD_DELTA_WIDTH] = s[QD_CONV_WIDTH] + s[QD_STATE_INNER];
    s[QD_MAMBA_WIDTH] = s[QD_DELTA_WIDTH] + s[QD_STATE_HEADS];
    s[QD_STATE_HEAD_PAIRS] = 2 * s[QD_STATE_HEADS];
    s[QD_STATE_GROUP_WIDTH] = s[QD_STATE_INNER] / or_else(s[QD_STATE_GROUPS], 1);
    s[QD_LAYER_INPUTS_WIDTH] = s[QD_LAYERS] * s[QD_LAYER_INPUT_WIDTH];
}

void qd_layer_sizes(const qd_hparams *hp, uint64_t layer, uint64_t s[QD_SIZE_COUNT]) {
    unsigned features = qd_features_at(hp, layer);
    memcpy(s, hp->sizes, sizeof hp->sizes);
    if (features & QD_GLOBAL && s[QD_GLOBAL_HEAD_WIDTH]) {
        s[QD_HEAD_WIDTH] = s[QD_ROPE_WIDTH] = s[QD_VALUE_WIDTH] = s[QD_GLOBAL_HEAD_WIDTH];
        s[QD_KV_HEADS] = or_else(s[QD_GLOBAL_KV_HEADS], s[QD_KV_HEADS]);
    }
    if (features & QD_REUSES_KEYS)
        s[QD_FFN_WIDTH] = or_else(s[QD_REUSING_FFN_WIDTH], s[QD_FFN_WIDTH]);
    qd_derive_sizes(s);
    s[QD_EXPERT_UP_WIDTH] = s[QD_EXPERT_WIDTH] * (features & QD_JOINED_EXPERTS ? 2 : 1);
    s[QD_JOINED_FFN_WIDTH] = s[QD_FFN_WIDTH] * (features & QD_IN_FOLDER ? 2 : 1);
    s[QD_JOINED_SHARED_WIDTH] = s[QD_SHARED_WIDTH] * (features & QD_IN_FOLDER ? 2 : 1);
}

void qd_set_format(qd_hparams *hp, unsigned features) {
    const unsigned all = QD_IN_FOLDER | QD_JOINED_EXPERTS | QD_EXPERTS_APART;
    hp->features = (hp->features & ~all) | features;
    for (size_t layer = 0; layer < QD_MAX_LAYERS; layer++)
        hp->layer_features[layer] &= ~all;
}

qd_shape qd_spec_shape(const qd_hparams *hp, const qd_tensor_spec *spec, uint64_t layer) {
    const qd_size axes[] = {spec->stacked, spec->rows, spec->cols};
    uint64_t s[QD_SIZE_COUNT];
    qd_shape shape = {0};
    qd_layer_sizes(hp, layer, s);
    for (size_t i = 0; i < QD_COUNT(axes); i++)
        if (axes[i])
            shape.dims[shape.rank++] = s[axes[i]];
    return shape;
}

/* ---- What the sizes must be ---- */

static bool divides(uint64_t part, uint64_t whole) { return part && whole && whole % part == 0; }

static bool has_sound_heads(const uint64_t *s) {
    return divides(s[QD_KV_HEADS], s[QD_HEADS]) && divides(2, s[QD_ROPE_WIDTH]) &&
           s[QD_ROPE_WIDTH] <= s[QD_HEAD_WIDTH];
}

/* A group is judged by its best two experts. */
static bool has_sound_experts(const uint64_t *s) {
    uint64_t experts = s[QD_EXPERTS], groups = s[QD_GROUPS], routed = s[QD_ROUTED];
    return routed && routed <= experts && experts <= QD_MAX_EXPERTS &&
           (groups <= 1 ||
            (divides(groups, experts) && groups < experts && s[QD_ROUTED_GROUPS] < groups &&
             routed <= s[QD_ROUTED_GROUPS] * (experts / groups)));
}

static bool has_sound_state(const uint64_t *s) {
    return s[QD_CONV_LENGTH] && s[QD_STATE_WIDTH] &&
           divides(s[QD_STATE_GROUPS], s[QD_STATE_HEADS]) &&
           divides(s[QD_STATE_HEADS], s[QD_STATE_INNER]);
}

const char *qd_settle_sizes(const qd_arch *arch, qd_hparams *hp) {
    uint64_t *s = hp->sizes, of_layer[QD_SIZE_COUNT];
    unsigned seen = 0;
    qd_derive_sizes(s);
    hp->features |= (s[QD_Q_RANK] ? QD_RANKED_QUERIES : 0u) |
                    (s[QD_LAYER_INPUT_WIDTH] ? QD_LAYER_INPUTS : 0u) |
                    (qd_spec_for(arch, QD_POSITIONS, false) ? QD_UNROTATED : 0u);
    for (uint64_t layer = 0; layer < s[QD_LAYERS]; layer++) {
        seen |= hp->layer_features[layer] |=
            (qd_is_every(arch->global_period, layer) ? QD_GLOBAL : 0u) |
            (qd_is_every(arch->unrotated_period, layer) ? QD_UNROTATED : 0u) |
            (s[QD_EXPERTS] && layer >= s[QD_DENSE_LAYERS] ? QD_ROUTES : 0u) |
            (layer + s[QD_REUSING_LAYERS] >= s[QD_LAYERS] ? QD_REUSES_KEYS : 0u);
        qd_layer_sizes(hp, layer, of_layer);
        if (!has_sound_heads(of_layer))
            return "`num_key_value_heads` must divide `num_attention_heads`, and `head_dim` be "
                   "even";
    }
    if (arch->size_names[QD_EXPERTS] && !has_sound_experts(s))
        return "an MoE may have at most 512 experts, and its top-k and expert groups must fit "
               "their count";
    if (arch->size_names[QD_STATE_HEADS] && !(seen & QD_RECURRENT && has_sound_state(s)))
        return "it must have recurrent layers, whose heads divide into their groups";
    return NULL;
}
