#include "arch/hparams.h"

#include "arch/config.h"
#include "arch/folder/settings.h"
#include "arch/quirks.h"
#include "formats/folder/folder.h"

enum {
    /* These two size what is held in memory. */
    MAX_VOCABULARY = 1 << 20,
    MAX_HEAD_WIDTH = 1 << 16,
    /* transformers' defaults. */
    DEFAULT_WINDOW = 4096,
    DEFAULT_FULL_LAYERS = 28,
};
#define DEFAULT_EPSILON 1e-6
#define DEFAULT_LOCAL_THETA 10000.0

/* ---- Sizes ---- */

static bool take_size(const qd_model *model, qd_size size, uint64_t fallback, uint64_t *s,
                      qd_error *error) {
    static const struct {
        const char *name;
        uint64_t limit;
    } usual[] = {[QD_LAYERS] = {"num_hidden_layers", QD_MAX_LAYERS},
                 [QD_CONTEXT] = {"max_position_embeddings", INT32_MAX},
                 [QD_VOCABULARY] = {"vocab_size", MAX_VOCABULARY},
                 [QD_WIDTH] = {"hidden_size", INT32_MAX},
                 [QD_FFN_WIDTH] = {"intermediate_size", INT32_MAX},
                 [QD_HEADS] = {"num_attention_heads", INT32_MAX},
                 [QD_KV_HEADS] = {"num_key_value_heads", INT32_MAX},
                 [QD_HEAD_WIDTH] = {"head_dim", MAX_HEAD_WIDTH}};
    const char *own = model->arch->size_names[size];
    return qd_size_setting(model->checkpoint->config, own ? own : usual[size].name, fallback,
                           usual[size].limit, &s[size], error);
}

/* transformers has two names for the count of experts, and saves either. */
static bool take_named_sizes(const qd_arch *arch, const json_t *config, uint64_t *s,
                             qd_error *error) {
    for (qd_size size = QD_EXPERTS; size < QD_SIZE_COUNT; size++) {
        bool has_other_name = size == QD_EXPERTS && qd_setting(config, "num_local_experts");
        if (arch->size_names[size] &&
            !qd_count_setting(config, has_other_name ? "num_local_experts" : arch->size_names[size],
                              &s[size], error))
            return false;
    }
    return true;
}

static bool take_sizes(const qd_model *m, uint64_t *s, qd_error *error) {
    const qd_arch *arch = m->arch;
    return take_named_sizes(arch, m->checkpoint->config, s, error) &&
           take_size(m, QD_LAYERS, 0, s, error) &&
           take_size(m, QD_CONTEXT, arch->default_context, s, error) &&
           take_size(m, QD_VOCABULARY, 0, s, error) && take_size(m, QD_WIDTH, 0, s, error) &&
           take_size(m, QD_FFN_WIDTH,
                     arch->activation == QD_UNGATED_GELU ? 4 * s[QD_WIDTH] : s[QD_EXPERT_WIDTH], s,
                     error) &&
           take_size(m, QD_HEADS, 0, s, error) &&
           take_size(m, QD_KV_HEADS, s[QD_HEADS], s, error) &&
           take_size(m, QD_HEAD_WIDTH,
                     arch->default_head_width ? arch->default_head_width
                                              : s[QD_WIDTH] / s[QD_HEADS],
                     s, error);
}

static unsigned features_of(const qd_model *model) {
    const json_t *config = model->checkpoint->config;
    unsigned asked =
        (qd_setting_on(config, "attention_bias") ? QD_QKV_BIASES | QD_ATTENTION_OUTPUT_BIAS : 0u) |
        (qd_setting_on(config, "mlp_bias") ? QD_FFN_BIASES : 0u) |
        (qd_setting_on(config, "use_qk_norm") ? QD_HEAD_NORMS : 0u) |
        (qd_setting_on(config, "use_parallel_residual") ? QD_PARALLEL_BLOCKS : 0u) |
        (model->head == QD_CLASSIFIER_HEAD ? QD_CLASSIFIES : 0u);
    bool untied = model->head == QD_LANGUAGE_HEAD && !model->is_tied;
    return QD_IN_FOLDER | model->arch->features | (asked & model->arch->optional_features) |
           (untied ? QD_UNTIED_OUTPUT : 0u);
}

static bool settle(const qd_arch *arch, qd_hparams *hp, qd_error *error) {
    const char *fault = qd_settle_sizes(arch, hp);
    return !fault || qd_fail(error, QD_MALFORMED_FILE, "%s", fault);
}

static void find_stacks(const qd_model *model, qd_hparams *hp) {
    for (uint64_t layer = 0; hp->sizes[QD_EXPERTS] && layer < hp->sizes[QD_LAYERS]; layer++) {
        bool is_stacked =
            qd_model_weight(model, QD_EXPERT_UP, layer) ||
            qd_model_weight(model, QD_EXPERT_DOWN, layer) ||
            qd_spec_tensor(model, qd_spec_for(model->arch, QD_EXPERT_UP, true), layer);
        hp->layer_features[layer] |=
            is_stacked ? QD_JOINED_EXPERTS : qd_apart_features(model->arch);
    }
}

static bool read_sizes(const qd_model *model, qd_hparams *hp, qd_error *error) {
    const qd_quirks *quirks = model->arch->quirks;
    *hp =
        (qd_hparams){.features = features_of(model),
                     .head_width_given = qd_setting(model->checkpoint->config, "head_dim") != NULL};
    return (take_sizes(model, hp->sizes, error) &&
            (!quirks || !quirks->read_sizes || quirks->read_sizes(model, hp, error)) &&
            settle(model->arch, hp, error)) ||
           qd_blame(error, "file", QD_CONFIG_NAME);
}

bool qd_read_sizes(const qd_model *model, qd_hparams *hp, qd_error *error) {
    qd_checkpoint folder;
    qd_model settled;
    bool ok = qd_settle_config(model, &folder, &settled, error) && read_sizes(&settled, hp, error);
    json_decref(folder.config);
    if (ok)
        find_stacks(model, hp);
    return ok;
}

/* ---- Behaviour ---- */

/* Of a model whose description does not say which layers have the window. */
static bool has_window_at(const qd_arch *arch, const json_t *config, uint64_t layer) {
    const json_t *full = qd_setting(config, "max_window_layers");
    if (qd_setting(config, "layer_types"))
        return qd_is_special_layer(config, layer);
    return arch->window == QD_WINDOW_ALWAYS ||
           (double)layer >= (full ? json_number_value(full) : DEFAULT_FULL_LAYERS);
}

static void take_window(const qd_arch *arch, const json_t *config, qd_hparams *hp) {
    const json_t *given = json_object_get(config, "sliding_window"); /* here null is not absent */
    double window = given ? json_number_value(given) : DEFAULT_WINDOW,
           limit = arch->gguf.has_window_key ? INT32_MAX : (double)hp->sizes[QD_CONTEXT];
    if (!(window >= 1 && window < limit) || arch->window == QD_WINDOW_NEVER ||
        (arch->window == QD_WINDOW_IF_ENABLED && !qd_setting_on(config, "use_sliding_window")))
        return;
    for (uint64_t layer = 0; layer < hp->sizes[QD_LAYERS]; layer++)
        if (arch->gguf.has_window_key || has_window_at(arch, config, layer))
            hp->window = (uint64_t)window;
        else
            hp->layer_features[layer] |= QD_GLOBAL;
}

/* For most architectures, llama.cpp has no keys for which layers are of which kind. */
static bool check_periods(const qd_arch *arch, const json_t *config, const qd_hparams *hp,
                          qd_error *error) {
    const json_t *types = qd_setting(config, "layer_types"),
                 *rotated = qd_setting(config, "no_rope_layers");
    const json_t *period = qd_setting(config, arch->global_period ? "sliding_window_pattern"
                                                                  : "no_rope_layer_interval");
    bool ok = !period || (arch->global_period ? types : rotated) ||
              json_number_value(period) == (double)(arch->global_period + arch->unrotated_period);
    for (uint64_t i = 0; ok && i < hp->sizes[QD_LAYERS]; i++) {
        bool is_full = !qd_is_special_layer(config, i);
        ok = arch->global_period ? !types || is_full == qd_is_every(arch->global_period, i)
                                 : is_full;
        ok &= !rotated || !arch->unrotated_period ||
              (json_number_value(json_array_get(rotated, i)) == 0) ==
                  qd_is_every(arch->unrotated_period, i);
    }
    return ok || qd_fail(error, QD_UNSUPPORTED_MODEL,
                         "its `layer_types`, or its layers without RoPE, differ from the pattern "
                         "in llama.cpp's %s",
                         arch->gguf.name);
}

/* llama.cpp has only the GELU with tanh, which is within 0.0005 of the exact one. */
static bool check_activation(const qd_arch *arch, const json_t *config, qd_error *error) {
    static const char *const names[] = {[QD_SILU] = "silu",
                                        [QD_GELU] = "gelu_pytorch_tanh",
                                        [QD_UNGATED_GELU] = "gelu",
                                        [QD_CLAMPED_SILU] = "silu"};
    const char *key = arch->activation_name ? arch->activation_name : "hidden_act",
               *given = json_string_value(qd_setting(config, key));
    return !qd_setting(config, key) || qd_setting_is(config, key, names[arch->activation]) ||
           (given && arch->activation == QD_UNGATED_GELU &&
            qd_is_known("gelu_@(new|fast|pytorch_tanh)", given)) ||
           qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "`%s` means an activation other than %s, which quantd cannot convert", key,
                   names[arch->activation]);
}

static bool take_rope(const qd_arch *arch, const json_t *config, qd_hparams *hp, qd_list *warnings,
                      qd_error *error) {
    uint64_t *s = hp->sizes;
    if (!qd_read_rope(config, s[QD_CONTEXT], arch->known_settings, &hp->rope, warnings, error) ||
        (arch->has_local_rope &&
         !qd_positive_setting(config, "rope_local_base_freq", QD_REAL, DEFAULT_LOCAL_THETA,
                              &hp->local_theta, error)))
        return false;
    if (hp->rope.share == 1 || hp->rope.type == QD_ROPE_PROPORTIONAL)
        return true;
    s[QD_ROPE_WIDTH] = (uint64_t)((double)s[QD_HEAD_WIDTH] * hp->rope.share);
    return (s[QD_ROPE_WIDTH] > 0 && s[QD_ROPE_WIDTH] % 2 == 0 && !arch->has_local_rope) ||
           qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "llama.cpp cannot apply RoPE to %" PRIu64
                   " dimensions of each head, as `partial_rotary_factor` says",
                   s[QD_ROPE_WIDTH]);
}

static bool take_behaviour(const qd_model *model, qd_hparams *hp, qd_list *warnings,
                           qd_error *error) {
    const qd_arch *arch = model->arch;
    const json_t *config = model->checkpoint->config;
    if (!qd_check_settings(config, arch->known_settings, error) ||
        !check_activation(arch, config, error))
        return false;
    for (size_t i = 0; i < QD_SCALING_COUNT; i++)
        if (arch->scalings[i] &&
            !qd_positive_setting(config, arch->scalings[i], QD_REAL, 1, &hp->scalings[i], error))
            return false;
    take_window(arch, config, hp);
    if (arch->gguf.has_window_key && !hp->window)
        return qd_fail(error, QD_UNSUPPORTED_MODEL, "llama.cpp's %s needs a `sliding_window`",
                       arch->gguf.name);
    return (!(arch->global_period + arch->unrotated_period) ||
            check_periods(arch, config, hp, error)) &&
           qd_positive_setting(config, arch->epsilon_name ? arch->epsilon_name : "rms_norm_eps",
                               QD_REAL, DEFAULT_EPSILON, &hp->norm_epsilon, error) &&
           take_rope(arch, config, hp, warnings, error) &&
           (!arch->quirks || !arch->quirks->read_behaviour ||
            arch->quirks->read_behaviour(model, hp, error));
}

bool qd_read_behaviour(const qd_model *model, qd_hparams *hp, qd_list *warnings, qd_error *error) {
    qd_checkpoint folder;
    qd_model settled;
    bool ok =
        qd_settle_config(model, &folder, &settled, error) &&
        (take_behaviour(&settled, hp, warnings, error) || qd_blame(error, "file", QD_CONFIG_NAME));
    json_decref(folder.config);
    return ok;
}
