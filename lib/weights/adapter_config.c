#include "weights/adapter_config.h"

#include <stdio.h>
#include <strings.h>

#include "arch/config.h"
#include "arch/guess/guess.h"
#include "formats/folder/folder.h"

enum { DEFAULT_RANK = 8, DEFAULT_ALPHA = 8, MAX_PATTERNS = 200000 };

/* ---- The fields ---- */

#define TYPE(name) (1U << JSON_##name)
#define NUMBER (TYPE(INTEGER) | TYPE(REAL))
#define OR_NULL(types) ((types) | TYPE(NULL))

/* All that PEFT 0.22's LoraConfig has, and what earlier versions and ms-swift wrote. */
static const struct {
    const char *names;
    unsigned types;        /* 0 if it has no bearing on the trained weights */
    const char *complaint; /* if it has another type */
} fields[] = {
    {"@(r|lora_alpha)", NUMBER, "a number"},
    {"@(use_rslora|use_dora|fan_in_fan_out|lora_bias|ensure_weight_tying)",
     OR_NULL(TYPE(TRUE) | TYPE(FALSE) | TYPE(INTEGER)), "true or false"},
    {"@(target_modules|exclude_modules|layers_pattern)", OR_NULL(TYPE(ARRAY) | TYPE(STRING)),
     "a list or a regex"},
    {"@(target_parameters|modules_to_save|layer_replication)", OR_NULL(TYPE(ARRAY)), "a list"},
    {"layers_to_transform", OR_NULL(TYPE(ARRAY) | TYPE(INTEGER)), "a list or a number"},
    {"@(rank_pattern|alpha_pattern|use_bdlora)", OR_NULL(TYPE(OBJECT)), "an object"},
    {"trainable_token_indices", OR_NULL(TYPE(ARRAY) | TYPE(OBJECT)), "a list or an object"},
    {"@(peft_type|peft_version|task_type|base_model_name_or_path|revision|auto_mapping|bias|"
     "inference_mode|lora_dropout|init_lora_weights|qalora_group_size|megatron_core|"
     "@(megatron|loftq|eva|corda|astra|lora_ga|velora|monteclora|runtime)_config|"
     "?(target_)modules_to_tie|merge_weights|ephemeral_gpu_offload|lora_dtype|lorap_*)",
     0, NULL},
};

static const struct {
    const char *name, *cause;
} unmergeable[] = {
    {"alora_invocation_tokens",
     "it acts only after those tokens, which merged weights cannot do; run it in PEFT"},
    {"arrow_config", "it chooses among several LoRAs for each token, which merged weights cannot "
                     "do; run it in PEFT"},
    {"use_qalora", "it acts on pooled inputs of a GPTQ layer; run it in PEFT"},
    {"kasa_config", "it truncates the base's matrices by SVD; use PEFT's merge_and_unload()"},
};

static bool is_set(const json_t *value) {
    return json_is_true(value) || json_array_size(value) || json_object_size(value) ||
           json_string_length(value) || json_number_value(value) != 0;
}

static bool check_field(const char *name, const json_t *value, qd_error *error) {
    for (size_t i = 0; i < QD_COUNT(unmergeable); i++)
        if (!strcmp(name, unmergeable[i].name) && is_set(value))
            return qd_fail(error, QD_UNSUPPORTED_MODEL, "quantd cannot merge a LoRA with `%s`: %s",
                           name, unmergeable[i].cause);
    if (QD_MAX(json_object_size(value), json_array_size(value)) > MAX_PATTERNS)
        return qd_fail(error, QD_TOO_LARGE, "`%.60s` may have %d entries", name, MAX_PATTERNS);
    for (size_t i = 0; i < QD_COUNT(fields); i++)
        if (qd_matches(fields[i].names, name))
            return !fields[i].types || fields[i].types & 1U << json_typeof(value) ||
                   qd_fail(error, QD_MALFORMED_FILE, "`%s` must be %s", name, fields[i].complaint);
    return !is_set(value) ||
           qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "quantd does not know what `%.60s` does to the weights; use PEFT's "
                   "merge_and_unload(), or remove the field if it only affects training",
                   name);
}

static bool check_start(const char *start, qd_error *error) {
    /* These move a part of each matrix into the adapter, or quantize it, before training. */
    if (qd_matches("@(pissa*|corda*|astra*|[oO][lL]o[rR][aA]|lora_ga|loftq)", start))
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "`init_lora_weights` %.40s changes the base model too; save the adapter "
                       "with path_initial_model_for_weight_conversion, or merge it in PEFT",
                       start);
    return !start || qd_matches("@([gG]aussian|eva|orthogonal|mica|nora)", start) ||
           qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "quantd does not know whether `init_lora_weights` %.40s changes the base model; "
                   "use PEFT's merge_and_unload()",
                   start);
}

static bool check_fields(json_t *json, qd_error *error) {
    const char *type = json_string_value(qd_setting(json, "peft_type")), *name;
    if (!type || strcmp(type, "LORA") != 0)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "its `peft_type` is %.40s, and quantd merges only LORA",
                       type ? type : "missing");
    json_t *value;
    json_object_foreach (json, name, value)
        if (!check_field(name, value, error))
            return false;
    return check_start(json_string_value(qd_setting(json, "init_lora_weights")), error);
}

/* ---- Reading ---- */

static void release_json(void *json) { json_decref(json); }

/* Of a list of names or of numbers, or of one number. */
static bool read_set(const json_t *json, const char *name, qd_arena *arena, json_t **set,
                     qd_error *error) {
    const json_t *list = qd_setting(json, name);
    bool ok = (*set = qd_arena_own(arena, json_object(), release_json, error)) != NULL;
    for (size_t i = 0; ok && i < json_array_size(list) + json_is_integer(list); i++) {
        const json_t *item = json_is_array(list) ? json_array_get(list, i) : list;
        char number[32];
        snprintf(number, sizeof number, "%lld", json_integer_value(item));
        if (!json_is_string(item) && !json_is_integer(item))
            return qd_fail(error, QD_MALFORMED_FILE, "`%s` must list names or numbers", name);
        ok = !json_object_set_new(*set, json_is_string(item) ? json_string_value(item) : number,
                                  json_true()) ||
             qd_fail_memory(error);
    }
    return ok;
}

static bool read_regex(const json_t *json, const char *name, qd_arena *arena,
                       qd_patterns **patterns, qd_error *error) {
    const char *regex = json_string_value(qd_setting(json, name));
    return !regex || ((*patterns = qd_patterns_new(arena, error)) &&
                      qd_patterns_add(*patterns, regex, QD_WHOLE_NAME, regex, error));
}

static bool read_numbers(const json_t *json, const char *name, qd_arena *arena,
                         qd_patterns **patterns, qd_error *error) {
    bool ok = (*patterns = qd_patterns_new(arena, error)) != NULL;
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(json, name), key, value)
        ok = ok &&
             (json_is_number(value) ||
              qd_fail(error, QD_MALFORMED_FILE, "`%s` must give '%.100s' a number", name, key)) &&
             qd_patterns_add(*patterns, key, QD_END_OF_NAME, value, error);
    return ok;
}

bool qd_read_adapter_config(const qd_checkpoint *adapter, qd_arena *arena, qd_adapter_config *c,
                            qd_error *error) {
    json_t *json;
    if (!qd_read_extra(adapter, QD_ADAPTER_CONFIG_NAME, &json, error))
        return false;
    if (!json)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "it must be a folder with " QD_ADAPTER_CONFIG_NAME
                       " and adapter_model.safetensors, and without a whole model's weights");
    *c = (qd_adapter_config){.json = json};
    return (qd_arena_own(arena, json, release_json, error) && check_fields(json, error) &&
            read_numbers(json, "rank_pattern", arena, &c->ranks, error) &&
            read_numbers(json, "alpha_pattern", arena, &c->alphas, error) &&
            read_regex(json, "target_modules", arena, &c->targeted, error) &&
            read_regex(json, "exclude_modules", arena, &c->excluded, error) &&
            read_set(json, "target_modules", arena, &c->modules, error) &&
            read_set(json, "exclude_modules", arena, &c->exclusions, error) &&
            read_set(json, "target_parameters", arena, &c->parameters, error) &&
            read_set(json, "modules_to_save", arena, &c->saved, error) &&
            read_set(json, "layers_to_transform", arena, &c->layers, error)) ||
           qd_blame(error, "file", QD_ADAPTER_CONFIG_NAME);
}

/* ---- Scales ---- */

/* That of the first pattern that matches, or else the setting `name`. */
static bool number_for(const qd_adapter_config *c, qd_patterns *patterns, const char *name,
                       const char *module, double *value, qd_error *error) {
    const void *found;
    if (!qd_patterns_find(patterns, module, &found, error))
        return false;
    const json_t *number = found ? found : qd_setting(c->json, name);
    *value = number ? json_number_value(number) : *value;
    return fabs(*value) <= FLT_MAX ||
           qd_fail(error, QD_MALFORMED_FILE, "`%s` must be a 32-bit number", name);
}

bool qd_lora_scale(const qd_adapter_config *c, const char *module, uint64_t rank, float *scale,
                   qd_error *error) {
    double said = DEFAULT_RANK, alpha = DEFAULT_ALPHA;
    if (!number_for(c, c->ranks, "r", module, &said, error) ||
        !number_for(c, c->alphas, "lora_alpha", module, &alpha, error))
        return qd_blame(error, "file", QD_ADAPTER_CONFIG_NAME);
    *scale =
        (float)(alpha / (qd_setting_on(c->json, "use_rslora") ? sqrt((double)rank) : (double)rank));
    return said == (double)rank ||
           qd_fail(error, QD_DIMENSION_MISMATCH,
                   "its rank is %" PRIu64 ", but " QD_ADAPTER_CONFIG_NAME " makes it %g", rank,
                   said);
}

/* ---- Targets ---- */

/* The member whose key is the first `length` bytes of the name, or their end from a dot on. */
static void *member_ending(const json_t *object, const char *name, size_t length) {
    char key[1024];
    for (size_t at = 0; at < length; at += strcspn(name + at, ".") + 1) {
        snprintf(key, sizeof key, "%.*s", (int)(length - at), name + at);
        void *member = json_object_iter_at((json_t *)object, key);
        if (member)
            return member;
    }
    return NULL;
}

static bool lists(const json_t *set, const char *name) {
    return member_ending(set, name, strlen(name));
}

const char *qd_saved_by(const qd_adapter_config *c, const char *tensor) {
    void *member = NULL;
    for (const char *dot = tensor; !member && (dot = strchr(dot, '.')); dot++)
        member = member_ending(c->saved, tensor, (size_t)(dot - tensor));
    return json_object_iter_key(member);
}

const json_t *qd_trained_tokens(const qd_adapter_config *c, const char *module) {
    const json_t *given = qd_setting(c->json, "trainable_token_indices"),
                 *list = json_is_object(given)
                             ? json_object_iter_value(member_ending(given, module, strlen(module)))
                             : given;
    return json_is_array(list) ? list : NULL;
}

bool qd_names_targets(const qd_adapter_config *c) {
    const json_t *modules = qd_setting(c->json, "target_modules");
    return json_is_string(modules) ? strcasecmp(json_string_value(modules), "all-linear") != 0
                                   : modules || qd_setting(c->json, "target_parameters");
}

/* The first number in a module's name counts its layer, unless `layers_pattern` names the list. */
static bool is_in_layers(const qd_adapter_config *c, const char *module) {
    bool any_counts = is_set(qd_setting(c->json, "layers_pattern"));
    for (const char *dot = module; (dot = strchr(dot, '.')); dot++) {
        size_t digits = strspn(dot + 1, "0123456789");
        if (!digits || dot[1 + digits] != '.')
            continue;
        bool is_listed = json_object_getn(c->layers, dot + 1, digits);
        if (is_listed || !any_counts)
            return is_listed;
    }
    return false;
}

bool qd_is_target_module(const qd_adapter_config *c, const char *module, bool *is_target,
                         qd_error *error) {
    const void *targeted = NULL, *excluded = NULL;
    if ((c->targeted && !qd_patterns_find(c->targeted, module, &targeted, error)) ||
        (c->excluded && !qd_patterns_find(c->excluded, module, &excluded, error)))
        return qd_blame(error, "file", QD_ADAPTER_CONFIG_NAME);
    *is_target =
        !excluded && !lists(c->exclusions, module) && !lists(c->saved, module) &&
        !qd_saved_by(c, module) &&
        (targeted || json_object_get(c->modules, module) ||
         (lists(c->modules, module) && (!json_object_size(c->layers) || is_in_layers(c, module))));
    return true;
}

bool qd_is_target_parameter(const qd_adapter_config *c, const char *parameter) {
    return lists(c->parameters, parameter);
}

/* ---- The base ---- */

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
