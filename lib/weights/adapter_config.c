#include "weights/adapter_config.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "arch/config.h"
#include "formats/folder/folder.h"

enum { DEFAULT_RANK = 8, DEFAULT_ALPHA = 8, MAX_PATTERNS = 4096, MAX_MATCH_STEPS = 100000 };

static bool is_set(const json_t *value) {
    return json_is_true(value) || json_array_size(value) || json_object_size(value);
}

static bool check_kind(const json_t *config, qd_error *error) {
    static const char *const variants[] = {
        "layer_replication", "target_parameters", "trainable_token_indices", "use_qalora",
        "use_bdlora",        "arrow_config",      "alora_invocation_tokens", "kasa_config"};
    /* These move a part of each matrix into the adapter, or quantize it, before training. */
    static const char *const changing_starts[] = {"pissa*", "corda*",  "astra*",
                                                  "olora",  "lora_ga", "loftq"};
    const char *type = json_string_value(qd_setting(config, "peft_type")),
               *start = json_string_value(qd_setting(config, "init_lora_weights"));
    if (!type || strcmp(type, "LORA") != 0)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "its `peft_type` is %.40s, and quantd merges only LORA",
                       type ? type : "missing");
    for (size_t i = 0; i < QD_COUNT(variants); i++)
        if (is_set(qd_setting(config, variants[i])))
            return qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "quantd cannot merge a LoRA with `%s`; use PEFT's merge_and_unload()",
                           variants[i]);
    for (size_t i = 0; start && i < QD_COUNT(changing_starts); i++)
        if (qd_name_matches(changing_starts[i], start))
            return qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "`init_lora_weights` %.40s changes the base model too; save the adapter "
                           "with path_initial_model_for_weight_conversion, or merge it in PEFT",
                           start);
    return QD_MAX(json_object_size(qd_setting(config, "rank_pattern")),
                  json_object_size(qd_setting(config, "alpha_pattern"))) <= MAX_PATTERNS ||
           qd_fail(error, QD_TOO_LARGE, "it may have %d patterns of each kind", MAX_PATTERNS);
}

json_t *qd_read_adapter_config(const qd_checkpoint *adapter, qd_error *error) {
    json_t *config;
    if (!qd_read_extra(adapter, QD_ADAPTER_CONFIG_NAME, &config, error))
        return NULL;
    if (!config)
        qd_fail(error, QD_UNSUPPORTED_MODEL,
                "it must be a folder with " QD_ADAPTER_CONFIG_NAME
                " and adapter_model.safetensors, and without a whole model's weights");
    else if (check_kind(config, error) || qd_blame(error, "file", QD_ADAPTER_CONFIG_NAME))
        return config;
    json_decref(config);
    return NULL;
}

/* A key is a regex for the end of a module's name, from a dot on. */
static bool key_matches(const char *key, const char *module, bool *matches, qd_error *error) {
    char *regex = qd_format(error, "(.*\\.)?(%s)$", key);
    if (!regex)
        return false;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)regex, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED,
                                     &(int){0}, &(PCRE2_SIZE){0}, NULL);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    int found =
        code && match && limits && !pcre2_set_match_limit(limits, MAX_MATCH_STEPS)
            ? pcre2_match(code, (PCRE2_SPTR)module, PCRE2_ZERO_TERMINATED, 0, 0, match, limits)
            : PCRE2_ERROR_NULL;
    pcre2_match_context_free(limits);
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    free(regex);
    *matches = found >= 0;
    return *matches || found == PCRE2_ERROR_NOMATCH ||
           qd_fail(error, QD_MALFORMED_FILE, "the pattern '%.100s' is no regex, or too slow a one",
                   key);
}

/* That of the first pattern that matches, or else the setting `name`. */
static bool number_for(const json_t *config, const char *patterns_name, const char *name,
                       const char *module, double *value, qd_error *error) {
    json_t *patterns = json_object_get(config, patterns_name), *unused;
    const char *key;
    bool matches = false;
    json_object_foreach (patterns, key, unused) {
        if (!key_matches(key, module, &matches, error))
            return false;
        if (matches)
            break;
    }
    qd_optional number;
    if (!qd_optional_setting(matches ? patterns : config, matches ? key : name, QD_REAL, &number,
                             error))
        return false;
    *value = number.given ? number.value : *value;
    return true;
}

bool qd_lora_scale(const json_t *config, const char *module, uint64_t rank, float *scale,
                   qd_error *error) {
    double said = DEFAULT_RANK, alpha = DEFAULT_ALPHA;
    if (!number_for(config, "rank_pattern", "r", module, &said, error) ||
        !number_for(config, "alpha_pattern", "lora_alpha", module, &alpha, error))
        return qd_blame(error, "file", QD_ADAPTER_CONFIG_NAME);
    *scale =
        (float)(alpha / (qd_setting_on(config, "use_rslora") ? sqrt((double)rank) : (double)rank));
    return said == (double)rank ||
           qd_fail(error, QD_DIMENSION_MISMATCH,
                   "its rank is %" PRIu64 ", but " QD_ADAPTER_CONFIG_NAME " makes it %g", rank,
                   said);
}

bool qd_is_saved_module(const json_t *config, const char *module) {
    const json_t *endings = qd_setting(config, "modules_to_save");
    for (size_t i = 0; i < json_array_size(endings); i++) {
        const char *ending = json_string_value(json_array_get(endings, i));
        if (ending && strlen(ending) <= strlen(module) &&
            !strcmp(module + strlen(module) - strlen(ending), ending))
            return true;
    }
    return false;
}

char *qd_adapter_base(const qd_file *files, size_t count, qd_error *error) {
    const qd_file *settings = NULL;
    for (size_t i = 0; i < count; i++)
        settings = strcmp(files[i].name, QD_ADAPTER_CONFIG_NAME) ? settings : &files[i];
    bool is_alone = false, *wanted = qd_allocate(count, sizeof *wanted, error);
    if (!wanted)
        return NULL;
    qd_error unused; /* to open the files will say what is wrong with them */
    bool chosen = settings && qd_folder_select(files, count, wanted, &unused);
    for (size_t i = 0; chosen && i < count; i++)
        is_alone |= wanted[i] && qd_name_matches("adapter_model.*", files[i].name);
    free(wanted);
    json_t *config = is_alone ? qd_read_object(settings, error) : NULL;
    if (is_alone && !config)
        return NULL;
    json_t *base = json_pack("{ss* ss*}", "name",
                             json_string_value(qd_setting(config, "base_model_name_or_path")),
                             "revision", json_string_value(qd_setting(config, "revision")));
    char *text = json_dumps(base, JSON_COMPACT);
    json_decref(base);
    json_decref(config);
    if (!text)
        qd_fail_memory(error);
    return text;
}
