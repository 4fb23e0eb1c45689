/* The language model of Gemma 4. Its layers without a window have wider heads. The small models
 * give each layer an input of its own, and reuse keys and values in their last layers. */
#include <stdio.h>

#include "arch/models/parts.h"
#include "arch/quirks.h"

#define LOCAL "_swa"

static const qd_tensor_spec outer[] = {
    LLAMA_OUTER,
    {MATRIX(QD_LAYER_EMBEDDING, "model.embed_tokens_per_layer", "per_layer_token_embd",
            QD_VOCABULARY, QD_LAYER_INPUTS_WIDTH),
     .feature = QD_LAYER_INPUTS},
    {MATRIX(QD_LAYER_PROJECTION, "model.per_layer_model_projection", "per_layer_model_proj",
            QD_LAYER_INPUTS_WIDTH, QD_WIDTH),
     .feature = QD_LAYER_INPUTS, .is_float = true},
    {NORM(QD_LAYER_PROJECTION_NORM, "model.per_layer_projection_norm", "per_layer_proj_norm",
          QD_LAYER_INPUT_WIDTH),
     .feature = QD_LAYER_INPUTS},
    {0},
};

static const qd_tensor_spec layer[] = {
    ATTENTION_NORM,
    ATTENTION(QD_ATTENTION_NORM),
    HEAD_NORMS(QD_HEAD_WIDTH, QD_HEAD_WIDTH),
    {NORM(QD_FFN_NORM, "pre_feedforward_layernorm", "ffn_norm", QD_WIDTH)},
    FEED_FORWARD(QD_FFN_NORM),
    POST_NORMS,

    ROUTER("router.proj"),
    {VECTOR(QD_ROUTER_NORM, "router.scale", "ffn_gate_inp.scale", QD_WIDTH), .feature = QD_ROUTES},
    {VECTOR(QD_EXPERT_SCALES, "router.per_expert_scale", "ffn_down_exps.scale", QD_EXPERTS),
     .feature = QD_ROUTES},
    {NORM(QD_EXPERTS_NORM, "pre_feedforward_layernorm_2", "pre_ffw_norm_2", QD_WIDTH),
     .feature = QD_ROUTES},
    EXPERTS_IN("experts", "gate_proj", "up_proj", "down_proj", "ffn_gate_up", QD_EXPERTS_NORM),
    {NORM(QD_DENSE_POST_NORM, "post_feedforward_layernorm_1", "post_ffw_norm_1", QD_WIDTH),
     .feature = QD_ROUTES},
    {NORM(QD_EXPERTS_POST_NORM, "post_feedforward_layernorm_2", "post_ffw_norm_2", QD_WIDTH),
     .feature = QD_ROUTES},

    {MATRIX(QD_INPUT_GATE, "per_layer_input_gate", "inp_gate", QD_LAYER_INPUT_WIDTH, QD_WIDTH),
     .feature = QD_LAYER_INPUTS},
    {MATRIX(QD_INPUT_OUTPUT, "per_layer_projection", "proj", QD_WIDTH, QD_LAYER_INPUT_WIDTH),
     .feature = QD_LAYER_INPUTS},
    {NORM(QD_INPUT_POST_NORM, "post_per_layer_input_norm", "post_norm", QD_WIDTH),
     .feature = QD_LAYER_INPUTS},
    {VECTOR(QD_LAYER_SCALE, "layer_scalar", "layer_output_scale.weight", QD_ONE)},
    {0},
};

static const qd_tensor_table tensors = {
    .hub_body = "model.", .hub_layers = "layers.", .outer = outer, .layer = layer};

/* llama.cpp takes reused keys from the last two layers that have any, so those must be one with a
 * window and then one without. */
static bool has_keys_to_reuse(const qd_hparams *hp) {
    uint64_t reusing = hp->sizes[QD_REUSING_LAYERS], own = hp->sizes[QD_LAYERS] - reusing;
    return !reusing ||
           (reusing + 2 <= hp->sizes[QD_LAYERS] && hp->layer_features[own - 1] & QD_GLOBAL &&
            !(hp->layer_features[own - 2] & QD_GLOBAL));
}

static void set_scalings(qd_hparams *hp) {
    hp->scalings[QD_EMBEDDING_SCALE] = sqrt((double)hp->sizes[QD_WIDTH]);
    hp->scalings[QD_SCORE_SCALE] = 1;
}

/* ---- config.json ---- */

static bool has_experts(const json_t *config) { return qd_setting_on(config, "enable_moe_block"); }

/* Newer configs list the sizes of each layer that has other ones. All such layers are alike. */
static bool read_global_sizes(const json_t *config, uint64_t *s, qd_error *error) {
    json_t *listed = json_object_get(config, "per_layer_config");
    const json_t *first = json_object_iter_value(json_object_iter(listed));
    if (json_is_object(listed))
        return qd_size_setting(first, "head_dim", s[QD_HEAD_WIDTH], 1 << 16,
                               &s[QD_GLOBAL_HEAD_WIDTH], error) &&
               qd_count_setting(first, "num_key_value_heads", &s[QD_GLOBAL_KV_HEADS], error);
    return qd_size_setting(config, "global_head_dim", 512, 1 << 16, &s[QD_GLOBAL_HEAD_WIDTH],
                           error) &&
           (!qd_setting_on(config, "attention_k_eq_v") ||
            qd_count_setting(config, "num_global_key_value_heads", &s[QD_GLOBAL_KV_HEADS], error));
}

static bool read_sizes(const qd_model *model, qd_hparams *hp, qd_error *error) {
    const json_t *config = model->checkpoint->config;
    uint64_t *s = hp->sizes;
    unsigned global =
        QD_GLOBAL | (qd_setting_on(config, "attention_k_eq_v") ? QD_KEYS_ARE_VALUES : 0u);
    for (uint64_t i = 0; i < s[QD_LAYERS]; i++) {
        bool has_window =
            qd_setting(config, "layer_types") ? qd_is_special_layer(config, i) : !qd_is_every(6, i);
        hp->layer_features[i] = has_window && i + 1 < s[QD_LAYERS] ? 0 : global;
    }
    if (qd_setting_on(config, "use_double_wide_mlp"))
        s[QD_REUSING_FFN_WIDTH] = 2 * s[QD_FFN_WIDTH];
    return read_global_sizes(config, s, error) &&
           (has_keys_to_reuse(hp) ||
            qd_fail(error, QD_UNSUPPORTED_MODEL,
                    "llama.cpp cannot run this `num_kv_shared_layers` with these `layer_types`"));
}

static bool read_behaviour(const qd_model *model, qd_hparams *hp, qd_error *error) {
    const json_t *config = model->checkpoint->config;
    set_scalings(hp);
    if (qd_setting_is(config, "use_bidirectional_attention", "all") ||
        hp->rope.type != QD_ROPE_PROPORTIONAL)
        return qd_fail(
            error, QD_UNSUPPORTED_MODEL,
            "llama.cpp's gemma4 needs causal attention, and the `rope_type` proportional");
    return !qd_setting(config, "final_logit_softcapping") ||
           qd_positive_setting(config, "final_logit_softcapping", QD_REAL, 0, &hp->logit_cap,
                               error);
}

/* ---- GGUF, whose usual keys for a head's widths are those of the layers without a window ---- */

static void read_gguf(qd_gguf_reader *r, const qd_arch *arch, qd_hparams *hp) {
    uint64_t *s = hp->sizes;
    (void)arch;
    s[QD_GLOBAL_HEAD_WIDTH] = s[QD_HEAD_WIDTH];
    s[QD_HEAD_WIDTH] = s[QD_ROPE_WIDTH] =
        qd_take_count(r, ".attention.key_length" LOCAL, QD_REQUIRED);
    s[QD_REUSING_FFN_WIDTH] = qd_count_at(r, qd_gguf_size_keys[QD_FFN_WIDTH], s[QD_LAYERS] - 1);
    for (uint64_t i = 0; i < s[QD_LAYERS]; i++) {
        char values[QD_NAME_BYTES];
        snprintf(values, sizeof values, "blk.%" PRIu64 ".attn_v.weight", i);
        bool is_global = !qd_count_at(r, GGUF_KEY_WINDOW_PATTERN, i);
        hp->layer_features[i] = (is_global ? QD_GLOBAL : 0u) |
                                (qd_tensor_named(r->checkpoint, values) ? 0u : QD_KEYS_ARE_VALUES);
        s[is_global ? QD_GLOBAL_KV_HEADS : QD_KV_HEADS] =
            qd_count_at(r, qd_gguf_size_keys[QD_KV_HEADS], i);
    }
    qd_require(r, has_keys_to_reuse(hp), "this pattern of shared KV layers");
    hp->logit_cap = qd_take_number(r, GGUF_KEY_LOGIT_CAP, 0);
    set_scalings(hp);
}

static void put_list(const char *prefix, const qd_hparams *hp, qd_size size, qd_metadata *m) {
    uint64_t s[QD_SIZE_COUNT];
    qd_put_array(m, prefix, qd_gguf_size_keys[size], GGUF_I32);
    for (uint64_t i = 0; i < hp->sizes[QD_LAYERS]; i++) {
        qd_layer_sizes(hp, i, s);
        qd_add_number(m, (double)s[size]);
    }
}

static void write_gguf(const char *prefix, const qd_hparams *hp, qd_metadata *m) {
    static const qd_size widths[] = {QD_HEAD_WIDTH, QD_VALUE_WIDTH, QD_ROPE_WIDTH};
    for (size_t i = 0; i < QD_COUNT(widths); i++) {
        char local[QD_NAME_BYTES];
        snprintf(local, sizeof local, "%s" LOCAL, qd_gguf_size_keys[widths[i]]);
        qd_put_number(m, prefix, qd_gguf_size_keys[widths[i]], GGUF_U32,
                      (double)hp->sizes[QD_GLOBAL_HEAD_WIDTH]);
        qd_put_number(m, prefix, local, GGUF_U32, (double)hp->sizes[QD_HEAD_WIDTH]);
    }
    if (hp->sizes[QD_GLOBAL_KV_HEADS])
        put_list(prefix, hp, QD_KV_HEADS, m);
    if (hp->sizes[QD_REUSING_FFN_WIDTH])
        put_list(prefix, hp, QD_FFN_WIDTH, m);
    qd_put_array(m, prefix, GGUF_KEY_WINDOW_PATTERN, GGUF_BOOL);
    for (uint64_t i = 0; i < hp->sizes[QD_LAYERS]; i++)
        qd_add_number(m, !(hp->layer_features[i] & QD_GLOBAL));
}

// clang-format off
#define SIZES [QD_LAYER_INPUT_WIDTH] = "hidden_size_per_layer_input", [QD_REUSING_LAYERS] = "num_kv_shared_layers"
#define QUIRKS \
    .read_sizes = read_sizes, .read_behaviour = read_behaviour, .read_gguf = read_gguf, .write_gguf = write_gguf
#define GEMMA4 \
    .model_type = "gemma4_text", .class_stem = "Gemma4", .tensors = &tensors, \
    .activation = QD_GELU, .activation_name = "hidden_activation", .features = QD_HEAD_NORMS | QD_VALUE_NORMS, \
    .window = QD_WINDOW_ALWAYS, .default_head_width = 256, .default_context = 131072, .has_local_rope = true, \
    .known_settings = "@(partial_rotary_factor|proportional)", .ties_by_default = true, \
    .defaults = JSON("sliding_window": 512, "num_key_value_heads": 4, \
                     "hidden_size_per_layer_input": 256, "rope_parameters": \
                     {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1000000.0}), \
    .gguf = {.name = "gemma4", .has_window_key = true, .has_lists = true, .joins_experts = true}
// clang-format on

const qd_arch qd_gemma4_moe = {
    GEMMA4,
    .size_names = {SIZES, [QD_EXPERTS] = "num_experts", [QD_ROUTED] = "top_k_experts",
                   [QD_EXPERT_WIDTH] = "moe_intermediate_size"},
    .quirks = &(const qd_quirks){.fits = has_experts, QUIRKS},
};

const qd_arch qd_gemma4 = {GEMMA4, .size_names = {SIZES}, .quirks = &(const qd_quirks){QUIRKS}};
