#include "arch/config.h"

#include <fnmatch.h>
#include <stdio.h>

bool qd_setting_on(const json_t *object, const char *name) {
    const json_t *value = qd_setting(object, name);
    return json_is_true(value) || json_number_value(value) != 0;
}

static bool fits(const json_t *json, qd_number_kind kind) {
    double value = json_number_value(json);
    return json_is_number(json) &&
           (kind == QD_REAL ? fabs(value) <= FLT_MAX
                            : fabs(value) <= INT32_MAX && value == floor(value));
}

static const char *noun(qd_number_kind kind) { return kind == QD_REAL ? "number" : "integer"; }

bool qd_optional_setting(const json_t *object, const char *name, qd_number_kind kind,
                         qd_optional *number, qd_error *error) {
    const json_t *given = qd_setting(object, name);
    *number = (qd_optional){given != NULL, json_number_value(given)};
    return !given || fits(given, kind) ||
           qd_fail(error, QD_MALFORMED_FILE, "`%s` must be a 32-bit %s", name, noun(kind));
}

bool qd_positive_setting(const json_t *object, const char *name, qd_number_kind kind,
                         double fallback, double *value, qd_error *error) {
    const json_t *given = qd_setting(object, name);
    *value = given ? json_number_value(given) : fallback;
    return (*value >= FLT_MIN && (!given || fits(given, kind))) ||
           qd_fail(error, QD_MALFORMED_FILE, "`%s` must be a positive 32-bit %s", name, noun(kind));
}

bool qd_size_setting(const json_t *object, const char *name, uint64_t fallback, uint64_t limit,
                     uint64_t *size, qd_error *error) {
    double value;
    if (!qd_positive_setting(object, name, QD_WHOLE, (double)fallback, &value, error))
        return false;
    *size = (uint64_t)value;
    return *size <= limit ||
           qd_fail(error, QD_UNSUPPORTED_MODEL, "`%s` may be at most %" PRIu64, name, limit);
}

bool qd_count_setting(const json_t *object, const char *name, uint64_t *count, qd_error *error) {
    const json_t *given = qd_setting(object, name);
    *count = 0;
    return !given || (json_is_number(given) && json_number_value(given) == 0) ||
           qd_size_setting(object, name, 0, 1 << 20, count, error);
}

bool qd_is_special_layer(const json_t *config, uint64_t layer) {
    const char *type = json_string_value(json_array_get(qd_setting(config, "layer_types"), layer));
    return type && strcmp(type, "full_attention") != 0 && strcmp(type, "attention") != 0;
}

bool qd_is_known(const char *known, const char *name) {
    return known && !fnmatch(known, name, FNM_EXTMATCH);
}

static bool reads_as(const json_t *value, const char *wanted) {
    char text[16] = "";
    if (json_is_number(value))
        snprintf(text, sizeof text, "%g", json_number_value(value));
    else if (json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY) >= sizeof text)
        return false;
    return !strcmp(text, wanted);
}

bool qd_check_settings(const json_t *object, const char *known, qd_error *error) {
    static const struct {
        const char *name, *harmless, *meaning;
    } settings[] = {
        {"is_causal", "true", "non-causal attention"},
        {"partial_rotary_factor", "1", "partial RoPE"},
        {"full_attention", "", "RoPE that differs by layer"},
        {"mrope_section", "", "multi-axis RoPE (M-RoPE)"},
        {"mscale_all_dim", "0", "DeepSeek's form of YaRN"},
        {"truncate", "true", "YaRN without truncation"},
    };
    for (size_t i = 0; i < QD_COUNT(settings); i++) {
        const json_t *given = qd_setting(object, settings[i].name);
        if (given && !qd_is_known(known, settings[i].name) &&
            !reads_as(given, settings[i].harmless))
            return qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "`%s` means %s, which quantd cannot convert", settings[i].name,
                           settings[i].meaning);
    }
    return true;
}
