/* The `quantization_config` of a compressed-tensors folder: groups of layers that share a recipe,
 * and a list of those that are not quantized. */
#include "arch/guess/guess.h"
#include "arch/guess/loading.h"
#include "export/compressed/compressed.h"

static bool agree(const json_t *a, const json_t *b, const char *key) {
    const json_t *left = json_object_get(a, key), *right = json_object_get(b, key);
    return left == right || json_equal(left, right);
}

/* The list of the layers that share this recipe, in a group that is made if need be. */
static json_t *targets_of(json_t *groups, const qd_recipe *recipe) {
    json_t *wanted = qd_compressed_group(recipe), *group;
    const char *key;
    json_object_foreach (groups, key, group) {
        if (agree(group, wanted, "weights") && agree(group, wanted, "input_activations")) {
            json_decref(wanted);
            return json_object_get(group, "targets");
        }
    }
    char name[32];
    snprintf(name, sizeof name, "group_%zu", json_object_size(groups));
    return json_object_set_new(groups, name, wanted) ||
                   json_object_set_new(wanted, "targets", json_array())
               ? NULL
               : json_object_get(wanted, "targets");
}

/* vLLM finds the scheme of a layer's experts by the three matrices of the first, even where the
 * file has no such modules. */
static bool ignore_first_expert(json_t *list, const char *name) {
    static const char *const modules[] = {"gate", "up", "down"};
    const char *experts = strstr(name, "experts."),
               *end = experts ? experts : strstr(name, "moe.") + strlen("moe.");
    bool ok = true;
    for (size_t i = 0; ok && i < QD_COUNT(modules); i++)
        ok = !json_array_append_new(
            list, json_sprintf("%.*sexperts.0.%s_proj", (int)(end - name), name, modules[i]));
    return ok;
}

/* vLLM looks some modules up under other names than the file's: Mamba is its `mixer`, keys that are
 * values too fill its v_proj, and it would rename a plain name of gpt-oss's experts. */
static bool add_aliases(const qd_model *model, const qd_tensor *tensor, json_t *list) {
    qd_usage u = qd_usage_of(model, tensor);
    const char *name = tensor->name, *mamba = strstr(name, ".mamba.");
    int module = (int)(strlen(name) - strlen(WEIGHT));
    if (!u.spec)
        return true;
    if (mamba)
        return !json_array_append_new(
            list, json_sprintf("%.*s.mixer.%s", (int)(mamba - name), name,
                               u.spec->role == QD_STATE_INPUT ? "in_proj" : "out_proj"));
    if (u.spec->role == QD_KEY && !qd_model_weight(model, QD_VALUE, u.layer))
        return !json_array_append_new(
            list, json_sprintf("%.*sv_proj", module - (int)strlen("k_proj"), name));
    return u.spec->role != QD_EXPERT_UP || u.spec->form != QD_ALTERNATING || u.expert ||
           !json_array_append_new(
               list, json_sprintf("re:.*layers\\.%" PRIu64 "\\.mlp\\.experts\\.0\\..*", u.layer));
}

static bool sort_layers(const qd_contents *contents, const qd_model *model, json_t *groups,
                        json_t *ignore) {
    bool ok = true;
    for (const qd_placed *t = contents->tensors; ok && t < contents->tensors + contents->count;
         t++) {
        const char *name = t->input->name;
        if (qd_is_expert_stack(t->input))
            ok = qd_matches("*@(down_proj|output_linear.weight|w2)", name)
                     ? ignore_first_expert(ignore, name)
                     : add_aliases(model, t->input, ignore);
        if (!qd_is_module_matrix(t->input))
            continue;
        json_t *list = qd_is_quantized(&t->layout) ? targets_of(groups, &t->layout.recipe) : ignore;
        ok = !json_array_append_new(list, json_stringn(name, strlen(name) - strlen(WEIGHT))) &&
             add_aliases(model, t->input, list);
    }
    return ok;
}

/* vLLM's output layer is no Linear. */
static json_t *targets_by_class(const json_t *named) {
    json_t *targets = json_pack("[s]", "Linear"), *name;
    size_t i;
    json_array_foreach (named, i, name)
        if (qd_matches("*lm_head*", json_string_value(name)) && json_array_append(targets, name)) {
            json_decref(targets);
            return NULL;
        }
    return targets;
}

/* Loaders rename the modules of a tower in many ways, but keep the name of the whole. */
static bool ignore_towers(const qd_contents *contents, const qd_model *model, json_t *ignore) {
    json_t *kept = json_object(), *is_whole;
    bool ok = kept != NULL;
    for (const qd_placed *t = contents->tensors; ok && t < contents->tensors + contents->count;
         t++) {
        const char *name =
            t->input->name + (qd_matches("model.*", t->input->name) ? strlen("model.") : 0);
        size_t length = strcspn(name, ".");
        if (qd_matches("@(+([a-z])_tower|visual|multi_modal_projector|embed_@(vision|audio)|mtp).*",
                       name) &&
            qd_is_beside_decoder(model, t->input) &&
            !json_is_false(json_object_getn(kept, name, length)))
            ok = !json_object_setn_new(kept, name, length,
                                       json_boolean(!qd_is_quantized(&t->layout)));
    }
    const char *tower;
    json_object_foreach (kept, tower, is_whole)
        ok = ok && (json_is_false(is_whole) ||
                    !json_array_append_new(ignore, json_sprintf("re:(.*\\.)?%s\\..*", tower)));
    json_decref(kept);
    return ok;
}

static bool turn_into_patterns(json_t *owner, const char *key, unsigned quirks) {
    return !json_object_set_new(owner, key,
                                qd_module_patterns(json_object_get(owner, key), quirks));
}

static const char *format_of(json_t *groups) {
    json_t *format = json_object_get(json_object_get(groups, "group_0"), "format"), *group;
    const char *key;
    json_object_foreach (groups, key, group)
        if (!json_equal(format, json_object_get(group, "format")))
            return "mixed-precision";
    return json_string_value(format);
}

static bool suit_loader(json_t *settings, qd_load_method method, unsigned quirks) {
    json_t *groups = json_object_get(settings, "config_groups"), *group;
    const char *key;
    json_object_foreach (groups, key, group) {
        if (method == QD_LOAD_BY_PATTERNS && !turn_into_patterns(group, "targets", quirks))
            return false;
        if (json_object_size(groups) == 1 &&
            json_object_set_new(group, "targets",
                                targets_by_class(json_object_get(group, "targets"))))
            return false;
    }
    if (method == QD_LOAD_BY_PATTERNS)
        return turn_into_patterns(settings, "ignore", quirks);
    return method == QD_LOAD_BY_NAMES || !json_object_set_new(settings, "dequantize", json_true());
}

static bool describe_cache(const qd_contents *contents, json_t *settings) {
    for (size_t i = 0; i < contents->count; i++)
        if (contents->tensors[i].layout.recipe.scales_cache)
            return !json_object_set_new(settings, CACHE_SCHEME,
                                        qd_compressed_inputs(QD_FP8_STATIC_INPUTS));
    return true;
}

static bool describe(const qd_contents *contents, json_t *groups, json_t *ignore, json_t *config,
                     qd_error *error) {
    const qd_model model = qd_model_of(contents->checkpoint);
    const unsigned quirks = qd_quirks_of(&model);
    const qd_load_method method = qd_compressed_load_method(contents);
    const qd_recipe *first = qd_compressed_first_recipe(contents);
    const char *tied = qd_absent_output(&model, method == QD_LOAD_BY_PATTERNS);
    if ((tied && json_array_append_new(ignore, json_string(tied))) ||
        (first && !targets_of(groups, first)) || !sort_layers(contents, &model, groups, ignore))
        return qd_fail_memory(error);
    if (!json_object_size(groups))
        return qd_fail(error, QD_UNSUPPORTED_MODEL, QD_NO_LINEAR_LAYER);
    json_t *settings = json_pack("{ss ss ss sO sO}", "quant_method", COMPRESSED_TENSORS, "format",
                                 format_of(groups), "quantization_status", "compressed",
                                 "config_groups", groups, "ignore", ignore);
    return (!json_object_set_new(config, QUANTIZATION_CONFIG, settings) &&
            describe_cache(contents, settings) && suit_loader(settings, method, quirks) &&
            ignore_towers(contents, &model, json_object_get(settings, "ignore"))) ||
           qd_fail_memory(error);
}

json_t *qd_compressed_config(const qd_contents *contents, qd_error *error) {
    json_t *config = json_copy(contents->checkpoint->config), *groups = json_object(),
           *ignore = json_array();
    bool ok = describe(contents, groups, ignore, config, error);
    json_decref(ignore);
    json_decref(groups);
    if (!ok)
        json_decref(config);
    return ok ? config : NULL;
}
