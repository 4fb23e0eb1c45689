#include "weights/replication.h"

#include "arch/config.h"
#include "arch/guess/guess.h"
#include "arch/model.h"

#define LAYERS "layers."
#define COUNT "num_hidden_layers"

enum { MAX_LAYERS = 4096 };

/* For each new layer, the base's. */
static bool list_layers(const json_t *ranges, json_int_t count, qd_list *layers, qd_error *error) {
    for (size_t i = 0; i < json_array_size(ranges); i++) {
        json_int_t first, end;
        if (json_unpack(json_array_get(ranges, i), "[II!]", &first, &end) || first < 0 ||
            end < first || end > count || layers->count + (size_t)(end - first) > MAX_LAYERS)
            return qd_fail(error, QD_MALFORMED_FILE,
                           "`layer_replication` must list ranges of the base's %lld layers, and "
                           "make at most %d",
                           count, MAX_LAYERS);
        size_t *added = qd_list_extend(layers, (size_t)(end - first), sizeof *added, error);
        if (!added)
            return false;
        while (first < end)
            *added++ = (size_t)first++;
    }
    return true;
}

static bool add_copies(const qd_tensor *tensor, const qd_list *layers, qd_checkpoint *made,
                       qd_error *error) {
    const char *list = strstr(tensor->name, LAYERS);
    if (!qd_matches("?(model.)" LAYERS "+([0-9]).*", tensor->name))
        return qd_checkpoint_add(made, tensor->name, tensor, error);
    char *rest;
    size_t layer = strtoull(list + strlen(LAYERS), &rest, 10);
    bool ok = true;
    for (size_t i = 0; ok && i < layers->count; i++) {
        if (((const size_t *)layers->items)[i] != layer)
            continue;
        char *name = qd_format(error, "%.*s" LAYERS "%zu%s", (int)(list - tensor->name),
                               tensor->name, i, rest);
        ok = name && qd_checkpoint_add(made, name, tensor, error);
        free(name);
    }
    return ok;
}

static bool update_config(qd_checkpoint *made, const qd_list *layers, qd_error *error) {
    json_t *config = json_deep_copy(made->config), *types = json_array();
    const json_t *given = qd_setting(config, "layer_types");
    json_decref(made->config);
    made->config = config;
    bool ok = !json_object_set_new(config, COUNT, json_integer((json_int_t)layers->count));
    for (size_t i = 0; ok && given && i < layers->count; i++)
        ok = !json_array_append_new(types, json_string("full_attention"));
    ok = ok && (!given || !json_object_set(config, "layer_types", types));
    json_decref(types);
    return ok || qd_fail_memory(error);
}

const qd_checkpoint *qd_replicate_layers(const qd_checkpoint *base, const json_t *ranges,
                                         qd_arena *arena, qd_error *error) {
    if (!json_array_size(ranges))
        return base;
    /* In others, a layer's number says more: whether it has a window or experts, for one. */
    if (!qd_matches("@(llama|mistral|mixtral|qwen[23]|phi3|granite|olmo2)",
                    qd_model_type(base->config)) ||
        qd_setting_on(base->config, "use_sliding_window")) {
        qd_fail(error, QD_UNSUPPORTED_MODEL,
                "quantd applies `layer_replication` only to families whose layers are all alike, "
                "such as Llama; run it in PEFT");
        return NULL;
    }
    qd_list layers = {0};
    qd_checkpoint *made = qd_checkpoint_derive(base, error);
    bool ok =
        made && qd_arena_own(arena, made, qd_checkpoint_release, error) &&
        list_layers(ranges, json_integer_value(qd_setting(base->config, COUNT)), &layers, error) &&
        update_config(made, &layers, error);
    for (size_t i = 0; ok && i < base->tensors.count; i++)
        ok = add_copies(qd_tensor_at(base, i), &layers, made, error);
    free(layers.items);
    return ok ? made : NULL;
}
