/* The base's files may hold what the trained model had not: a vision tower, MTP layers, or the keys
 * and values of layers that share them. So a tensor is only missed in a list of layers that the
 * adapter has touched, whose name in memory is then known too. */
#include "weights/adapter_check.h"

#include <stdio.h>

#include "arch/config.h"
#include "arch/guess/guess.h"
#include "arch/guess/inspection.h"
#include "core/warnings.h"
#include "formats/folder/names.h"
#include "weights/places.h"

typedef struct checking {
    const qd_adapter_config *config;
    const qd_checkpoint *base;
    json_t *keys;  /* of the tensors that are changed */
    json_t *lists; /* from what stands before the layer's number in a key, to that in the name */
    json_t *used;  /* the entries of `modules_to_save` that the adapter has something for */
    size_t missing;
    char example[QD_MAX_PLACE_NAME];
} checking;

/* The length of what stands before the first step that is a number, or 0. */
static size_t list_length(const char *name) {
    for (const char *dot = name; (dot = strchr(dot, '.')); dot++) {
        size_t digits = strspn(dot + 1, "0123456789");
        if (digits && dot[1 + digits] == '.')
            return (size_t)(dot + 1 - name);
    }
    return 0;
}

static bool note_change(checking *c, const char *name) {
    char key[QD_MAX_PLACE_NAME];
    const char *entry = qd_saved_by(c->config, name);
    return !json_object_set_new_nocheck(c->keys, qd_stacked_key_of(name, key), json_true()) &&
           !json_object_setn_new_nocheck(c->lists, key, list_length(key),
                                         json_stringn_nocheck(name, list_length(name))) &&
           (!entry || !json_object_set_new(c->used, entry, json_true()));
}

static bool is_loaded(const checking *c, const char *key) {
    const json_t *text = qd_text_config(c->base->config);
    double layer = strtod(key + list_length(key), NULL),
           layers = json_number_value(qd_setting(text, "num_hidden_layers")),
           shared = json_number_value(qd_setting(text, "num_kv_shared_layers"));
    if (!qd_matches("layers.*", key) || layers == 0)
        return true;
    return layer < layers - (qd_matches("*.self_attn.[kv]_*", key) ? shared : 0);
}

static bool check_tensor(checking *c, const qd_tensor *tensor, qd_error *error) {
    char key[QD_MAX_PLACE_NAME], name[2 * QD_MAX_PLACE_NAME];
    if (json_object_get(c->keys, qd_stacked_key_of(tensor->name, key)))
        return true;
    size_t length = list_length(key);
    const char *list = length ? json_string_value(json_object_getn(c->lists, key, length)) : NULL;
    bool is_known = list && is_loaded(c, key), is_expert = strstr(key, ".experts.");
    snprintf(name, sizeof name, "%s%s", is_known ? list : "",
             !is_known   ? tensor->name
             : is_expert ? key + length
                         : tensor->name + list_length(tensor->name));
    const char *entry = qd_saved_by(c->config, name);
    if (entry && qd_matches("*.weight", name) && (is_known || !json_object_get(c->used, entry)))
        return qd_fail(error, QD_MALFORMED_FILE,
                       "`modules_to_save` names %.60s, but the adapter has no copy of '%.200s'; "
                       "save it again",
                       entry, name);
    if (!is_known || tensor->layout.shape.rank < 2 || !qd_names_targets(c->config))
        return true;
    bool is_target = qd_is_target_parameter(c->config, name);
    if (!is_target && qd_matches("*.weight", name)) {
        *strrchr(name, '.') = '\0';
        if (!qd_is_target_module(c->config, name, &is_target, error))
            return false;
    }
    if (is_target && !c->missing++)
        snprintf(c->example, sizeof c->example, "%.200s", name);
    return !json_object_set_new_nocheck(c->keys, key, json_true()) || qd_fail_memory(error);
}

bool qd_check_adapter(const qd_adapter_config *config, const qd_checkpoint *base,
                      const json_t *changed, qd_list *warnings, qd_error *error) {
    checking c = {config, base, json_object(), json_object(), json_object(), .missing = 0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(changed); i++)
        ok =
            note_change(&c, json_string_value(json_array_get(changed, i))) || qd_fail_memory(error);
    for (size_t i = 0; ok && i < base->tensors.count; i++)
        ok = check_tensor(&c, qd_tensor_at(base, i), error);
    json_decref(c.keys);
    json_decref(c.lists);
    json_decref(c.used);
    if (!ok || !c.missing)
        return ok;
    if (json_is_false(qd_setting(config->json, "init_lora_weights")))
        return qd_fail(error, QD_MALFORMED_FILE,
                       QD_ADAPTER_CONFIG_NAME
                       " targets '%s', but the adapter has no LoRA of it, so PEFT would initialize "
                       "a random one; save it again",
                       c.example);
    return qd_warn(warnings, QD_SUSPECT_MODEL, NULL, error,
                   "the adapter lacks %zu of the LoRAs that its config calls for, such as that of "
                   "'%s'; those weights stay the base's, as in PEFT",
                   c.missing, c.example);
}
