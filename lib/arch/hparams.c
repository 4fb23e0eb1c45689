#include "arch/hparams.h"

#include "arch/config.h"
#include "formats/folder/folder.h"

enum {
    MAX_LAYERS = 512, /* llama.cpp's limit */
    /* These two size what is held in memory. */
    MAX_VOCABULARY = 1 << 20,
    MAX_HEAD_WIDTH = 1 << 16,
    /* transformers' defaults. */
    DEFAULT_WINDOW = 4096,
    DEFAULT_FULL_LAYERS = 28,
};
#define DEFAULT_EPSILON 1e-6

/* A `fallback` of 0 makes the setting required. */
static bool take_size(const json_t *config, const char *name, uint64_t fallback, uint64_t limit,
                      uint64_t *size, qd_error *error) {
    double value;
    if (!qd_positive_setting(config, name, QD_WHOLE, (double)fallback, &value, error))
        return false;
    *size = (uint64_t)value;
    return *size <= limit ||
           qd_fail(error, QD_UNSUPPORTED_MODEL, "`%s` may be at most %" PRIu64, name, limit);
}

static bool take_sizes(const qd_arch *arch, const json_t *config, uint64_t *s, qd_error *error) {
    if (!take_size(config, "num_hidden_layers", 0, MAX_LAYERS, &s[QD_LAYERS], error) ||
        !take_size(config, "max_position_embeddings", arch->default_context, INT32_MAX,
                   &s[QD_CONTEXT], error) ||
        !take_size(config, "vocab_size", 0, MAX_VOCABULARY, &s[QD_VOCABULARY], error) ||
        !take_size(config, "hidden_size", 0, INT32_MAX, &s[QD_WIDTH], error) ||
        !take_size(config, "intermediate_size", 0, INT32_MAX, &s[QD_FFN_WIDTH], error) ||
        !take_size(config, "num_attention_heads", 0, INT32_MAX, &s[QD_HEADS], error) ||
        !take_size(config, "num_key_value_heads", s[QD_HEADS], INT32_MAX, &s[QD_KV_HEADS], error) ||
        !take_size(config, "head_dim",
                   arch->default_head_width ? arch->default_head_width : s[QD_WIDTH] / s[QD_HEADS],
                   MAX_HEAD_WIDTH, &s[QD_HEAD_WIDTH], error))
        return false;
    qd_derive_sizes(s);
    return (s[QD_HEADS] % s[QD_KV_HEADS] == 0 && s[QD_HEAD_WIDTH] % 2 == 0) ||
           qd_fail(
               error, QD_MALFORMED_FILE,
               "`num_key_value_heads` must divide `num_attention_heads`, and `head_dim` be even");
}

static unsigned features_of(const qd_model *model) {
    const json_t *config = model->checkpoint->config;
    unsigned asked =
        (qd_setting_on(config, "attention_bias") ? QD_QKV_BIASES | QD_ATTENTION_OUTPUT_BIAS : 0u) |
        (qd_setting_on(config, "mlp_bias") ? QD_FFN_BIASES : 0u);
    bool untied = model->head == QD_LANGUAGE_HEAD && !qd_setting_on(config, "tie_word_embeddings");
    return model->arch->features | (asked & model->arch->optional_features) |
           (untied ? QD_UNTIED_OUTPUT : 0u);
}

bool qd_read_sizes(const qd_model *model, qd_hparams *hp, qd_error *error) {
    const json_t *config = model->checkpoint->config;
    *hp = (qd_hparams){.features = features_of(model),
                       .head_width_given = qd_setting(config, "head_dim") != NULL};
    return take_sizes(model->arch, config, hp->sizes, error) ||
           qd_blame(error, "file", QD_CONFIG_NAME);
}

/* Whether a model that has switched its window on has a layer that uses it. */
static bool has_sliding_layer(const json_t *config, uint64_t layers) {
    const json_t *types = qd_setting(config, "layer_types"),
                 *full = qd_setting(config, "max_window_layers");
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        if (type && !strcmp(type, "sliding_attention"))
            return true;
    }
    return !types && (double)layers > (full ? json_number_value(full) : DEFAULT_FULL_LAYERS);
}

static uint64_t window_of(const qd_arch *arch, const json_t *config, const uint64_t *sizes) {
    const json_t *given = json_object_get(config, "sliding_window"); /* here null is not absent */
    double window = given ? json_number_value(given) : DEFAULT_WINDOW;
    bool used = arch->window == QD_WINDOW_ALWAYS || (arch->window == QD_WINDOW_IF_ENABLED &&
                                                     qd_setting_on(config, "use_sliding_window") &&
                                                     has_sliding_layer(config, sizes[QD_LAYERS]));
    return used && window >= 1 && window < (double)sizes[QD_CONTEXT] ? (uint64_t)window : 0;
}

static bool take_behaviour(const qd_arch *arch, const json_t *config, qd_hparams *hp,
                           qd_list *warnings, qd_error *error) {
    if (!qd_check_settings(config, error))
        return false;
    if (qd_setting(config, "hidden_act") && !qd_setting_is(config, "hidden_act", arch->activation))
        return qd_fail(
            error, QD_UNSUPPORTED_MODEL,
            "`hidden_act` means an activation other than %s, which quantd cannot convert",
            arch->activation);
    for (size_t i = 0; i < QD_SCALING_COUNT; i++)
        if (arch->scalings[i] &&
            !qd_positive_setting(config, arch->scalings[i], QD_REAL, 1, &hp->scalings[i], error))
            return false;
    hp->window = window_of(arch, config, hp->sizes);
    return qd_positive_setting(config, "rms_norm_eps", QD_REAL, DEFAULT_EPSILON, &hp->norm_epsilon,
                               error) &&
           qd_read_rope(config, hp->sizes[QD_CONTEXT], &hp->rope, warnings, error);
}

bool qd_read_behaviour(const qd_model *model, qd_hparams *hp, qd_list *warnings, qd_error *error) {
    return take_behaviour(model->arch, model->checkpoint->config, hp, warnings, error) ||
           qd_blame(error, "file", QD_CONFIG_NAME);
}
