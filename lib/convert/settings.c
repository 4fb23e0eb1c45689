/* Reading the values of config.json and its like, which may be anything. */
#include "convert/model.h"

static bool fits(const json_t *json, unsigned type) {
    double value = json_number_value(json);
    return json_is_number(json) &&
           (type == GGUF_F32 ? fabs(value) <= FLT_MAX
                             : fabs(value) <= INT32_MAX && value == floor(value));
}

bool qd_setting_number(const json_t *object, const char *name, unsigned type, double fallback,
                       double *value, qd_error *error) {
    const json_t *given = qd_setting(object, name);
    *value = given ? json_number_value(given) : fallback;
    return (*value >= FLT_MIN && (!given || fits(given, type))) ||
           qd_fail(error, QD_MALFORMED_FILE, "`%s` must be a positive 32-bit %s", name,
                   type == GGUF_F32 ? "number" : "integer");
}

bool qd_copy_settings(qd_metadata *h, const char *prefix, const json_t *object,
                      const qd_copied *list, qd_error *error) {
    for (; list->name; list++) {
        const json_t *given = qd_setting(object, list->name);
        if (given && !fits(given, list->type))
            return qd_fail(error, QD_MALFORMED_FILE, "`%s` must be a 32-bit %s", list->name,
                           list->type == GGUF_F32 ? "number" : "integer");
        if (given)
            qd_put_number(h, prefix, list->key, list->type, json_number_value(given));
    }
    return true;
}

static bool reads_as(const json_t *value, const char *wanted) {
    char text[16] = "";
    if (json_is_number(value))
        snprintf(text, sizeof text, "%g", json_number_value(value));
    else if (json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY) >= sizeof text)
        return false;
    return !strcmp(text, wanted);
}

bool qd_check_settings(const json_t *object, qd_error *error) {
    static const struct {
        const char *name, *harmless, *meaning;
    } settings[] = {
        {"quantization_config", "", "weights that are already quantized"},
        {"hidden_act", "\"silu\"", "an activation other than silu"},
        {"is_causal", "true", "attention that is not causal"},
        {"partial_rotary_factor", "1", "RoPE on a part of each head"},
        {"full_attention", "", "RoPE that differs by layer"},
        {"mrope_section", "", "RoPE on several axes"},
        {"mscale_all_dim", "0", "DeepSeek's form of YaRN"},
        {"truncate", "true", "YaRN without truncation"},
    };
    for (size_t i = 0; i < QD_COUNT(settings); i++) {
        const json_t *given = qd_setting(object, settings[i].name);
        if (given && !reads_as(given, settings[i].harmless))
            return qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "`%s` means %s, which quantd cannot convert", settings[i].name,
                           settings[i].meaning);
    }
    return true;
}
