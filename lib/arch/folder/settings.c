#include "arch/folder/settings.h"

#include "arch/config.h"
#include "formats/folder/folder.h"

/* transformers 5 saves the two RoPEs of Gemma by the type of layer. */
static bool flatten_ropes(json_t *config, qd_error *error) {
    const json_t *both = qd_setting(config, "rope_parameters"),
                 *local = qd_setting(both, "sliding_attention");
    if (!qd_setting(both, "full_attention"))
        return true;
    if (qd_setting(local, "rope_type") && !qd_setting_is(local, "rope_type", "default"))
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "llama.cpp cannot apply RoPE scaling to sliding-window layers");
    if (!qd_check_settings(local, NULL, error))
        return false;
    json_t *theta = json_object_get(local, "rope_theta");
    return ((!theta || !json_object_set(config, "rope_local_base_freq", theta)) &&
            !json_object_set(config, "rope_parameters", json_object_get(both, "full_attention"))) ||
           qd_fail_memory(error);
}

static bool check_fixed(const qd_arch *arch, const json_t *config, json_t *fixed, qd_error *error) {
    const char *name;
    json_t *wanted;
    json_object_foreach (fixed, name, wanted) {
        char text[32] = "";
        const json_t *given = qd_setting(config, name);
        json_dumpb(wanted, text, sizeof text - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(6));
        bool needs_value = json_is_true(wanted) || json_is_string(wanted);
        bool is_equal = json_is_number(given) && json_is_number(wanted)
                            ? json_number_value(given) == json_number_value(wanted)
                            : json_equal(given, wanted);
        if (given ? !is_equal : needs_value)
            return qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "quantd converts a %s model only if its `%s` is %s", arch->model_type,
                           name, text);
    }
    return true;
}

bool qd_settle_config(const qd_model *model, qd_checkpoint *folder, qd_model *settled,
                      qd_error *error) {
    const qd_arch *arch = model->arch;
    *folder = *model->checkpoint;
    *settled = *model;
    settled->checkpoint = folder;
    json_t *config = folder->config = json_copy((json_t *)qd_language_config(folder->config)),
           *defaults = json_loads(arch->defaults ? arch->defaults : "{}", 0, NULL),
           *fixed = json_loads(arch->fixed ? arch->fixed : "{}", 0, NULL);
    bool ok = ((fixed && !json_object_update_missing(config, defaults)) || qd_fail_memory(error)) &&
              check_fixed(arch, config, fixed, error) &&
              (!arch->has_local_rope || flatten_ropes(config, error));
    json_decref(defaults);
    json_decref(fixed);
    return ok || qd_blame(error, "file", QD_CONFIG_NAME);
}
