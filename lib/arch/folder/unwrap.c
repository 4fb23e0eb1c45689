#include "arch/folder/unwrap.h"

#include <stdio.h>

#include "arch/guess/guess.h"
#include "arch/model.h"
#include "core/warnings.h"
#include "formats/json/settings.h"

/* The tensors' names while they are mended, in the checkpoint's order. */
typedef struct renaming {
    const qd_checkpoint *folder;
    char **names;
    size_t count;
} renaming;

/* Where `part`, which ends with a dot, is a whole part of the name; or NULL. */
static char *find_part(char *name, const char *part) {
    char *at = strstr(name, part);
    while (at && at > name && at[-1] != '.')
        at = strstr(at + 1, part);
    return at;
}

static void remove_bytes(char *at, size_t count) {
    memmove(at, at + count, strlen(at + count) + 1);
}

/* ---- What cannot be mended ---- */

static bool check_saved_whole(const qd_tensor *tensor, bool has_own_code, qd_error *error) {
    static const char *const adapter_parts[] = {"lora_A.", "lora_B.", "lora_embedding_A",
                                                "lora_embedding_B", "base_layer."};
    for (size_t i = 0; !has_own_code && i < QD_COUNT(adapter_parts); i++)
        if (find_part(tensor->name, adapter_parts[i]))
            return qd_fail(
                error, QD_UNSUPPORTED_MODEL,
                "tensor '%.200s' belongs to a LoRA or other PEFT adapter that is not merged; call "
                "merge_and_unload() on the model, and save what that returns",
                tensor->name);
    const char *leaf = strrchr(tensor->name, '.');
    return tensor->layout.numel > 0 || tensor->layout.shape.rank != 1 || !leaf ||
           strcmp(leaf, ".weight") != 0 ||
           qd_fail(error, QD_MALFORMED_FILE,
                   "tensor '%.200s' is empty, as DeepSpeed ZeRO-3 leaves it when the weights are "
                   "not gathered; "
                   "save with stage3_gather_16bit_weights_on_model_save, or run zero_to_fp32.py",
                   tensor->name);
}

/* ---- Wrappers with names of their own ---- */

/* torch.compile, activation checkpointing, FSDP and Lightning may wrap any module. */
static void remove_inner_wrappers(char *name) {
    static const char *const parts[] = {"_orig_mod.", "_checkpoint_wrapped_module.",
                                        "_fsdp_wrapped_module.", "_forward_module."};
    for (size_t i = 0; i < QD_COUNT(parts); i++)
        for (char *at; (at = find_part(name, parts[i]));)
            remove_bytes(at, strlen(parts[i]));
}

/* ---- A prefix before a described model ---- */

/* Finds what stands before the layers, by a tensor that every first layer has. Leaves `*found` NULL
 * if that is as it should be, or if there is no such tensor. */
static bool find_layers(const renaming *r, qd_model model, const char **found, size_t *length,
                        qd_error *error) {
    char anchor[QD_NAME_BYTES];
    const char *body = *model.body ? model.body : model.arch->tensors->hub_body, *second = NULL;
    model.body = "";
    qd_spec_name(&model, model.arch->tensors->layer, 0, anchor);
    for (size_t i = 0; i < r->count; i++) {
        const char *name = r->names[i], *at = find_part(r->names[i], anchor);
        if (!at || strcmp(at, anchor) != 0)
            continue;
        if (at == name || (qd_after(name, body) && at == name + strlen(body))) {
            *found = NULL;
            return true;
        }
        second = *found;
        *found = name;
        *length = (size_t)(at - name);
    }
    return !second || qd_fail(error, QD_UNSUPPORTED_MODEL,
                              "the weights hold several models, with '%.150s' and '%.150s'; save "
                              "the one that you want alone",
                              second, *found);
}

/* Layers under llm.model. make the wrapper llm., which the output layer is under too. Layers under
 * backbone. make that the body's own prefix. */
static bool remove_prefix_of_layers(renaming *r, const qd_model *model, qd_error *error) {
    const char *found = NULL, *body = model->arch->tensors->hub_body;
    size_t length = 0;
    if (!find_layers(r, *model, &found, &length, error))
        return false;
    char *prefix = found ? qd_format(error, "%.*s", (int)length, found) : NULL;
    if (!prefix)
        return !found;
    size_t wrapper = length - QD_MIN(length, strlen(body));
    if (wrapper == 0 || prefix[wrapper - 1] != '.' || strcmp(prefix + wrapper, body) != 0)
        wrapper = length;
    bool ok = true;
    for (size_t i = 0; ok && i < r->count; i++) {
        char *name = r->names[i];
        if (qd_after(name, prefix)) {
            ok = (r->names[i] = qd_format(error, "%s%s", body, name + length)) != NULL;
            free(name);
        } else if (!strncmp(name, prefix, wrapper)) {
            remove_bytes(name, wrapper);
        }
    }
    free(prefix);
    return ok;
}

/* ---- A prefix before any other model ---- */

/* Whether the name begins as only the top of a model does. */
static bool is_top_level(const char *name, const char *model_type) {
    return qd_after(name, "model.") || qd_after(name, "transformer.") ||
           qd_after(name, "lm_head.") ||
           (model_type && qd_after(name, model_type) && name[strlen(model_type)] == '.');
}

/* The length of a first part that all names have and that is a wrapper's, or 0. */
static size_t shared_wrapper(const renaming *r) {
    const char *first = r->names[0],
               *type = json_string_value(qd_setting(r->folder->config, "model_type"));
    size_t length = strcspn(first, ".") + 1;
    /* DistributedDataParallel and PEFT give these names. */
    bool is_wrapper = qd_after(first, "module.") || qd_after(first, "base_model.");
    /* A language model that was cut from a larger one keeps this prefix as its own. */
    if (!first[length - 1] || qd_after(first, "language_model."))
        return 0;
    for (size_t i = 0; i < r->count; i++) {
        if (strncmp(r->names[i], first, length) != 0)
            return 0;
        is_wrapper |= is_top_level(r->names[i] + length, type);
    }
    return is_wrapper ? length : 0;
}

static void remove_shared_wrappers(renaming *r) {
    enum { MAX_WRAPPERS = 8 };
    for (size_t round = 0, length; round < MAX_WRAPPERS && (length = shared_wrapper(r)); round++)
        for (size_t i = 0; i < r->count; i++)
            remove_bytes(r->names[i], length);
}

/* ---- The result ---- */

static bool rename_all(renaming *r, qd_error *error) {
    qd_model model = qd_model_of(r->folder);
    bool has_own_code = qd_has_own_code(r->folder->config);
    for (size_t i = 0; i < r->count; i++) {
        const qd_tensor *tensor = qd_tensor_at(r->folder, i);
        if (!check_saved_whole(tensor, has_own_code, error) ||
            !(r->names[i] = qd_format(error, "%s", tensor->name)))
            return false;
        remove_inner_wrappers(r->names[i]);
    }
    if (has_own_code || r->count == 0)
        return true;
    if (model.arch && !model.arch->is_encoder &&
        qd_language_config(r->folder->config) == r->folder->config)
        return remove_prefix_of_layers(r, &model, error);
    remove_shared_wrappers(r);
    return true;
}

/* The first BERTs have TensorFlow's names for the two parts of a norm. */
static bool add_under_newer_name(qd_checkpoint *unwrapped, const char *given,
                                 const qd_tensor *tensor, qd_error *error) {
    const char *norm = strstr(given, "LayerNorm."), *part = norm ? strchr(norm, '.') + 1 : "";
    const char *newer = !strcmp(part, "gamma") ? "weight" : !strcmp(part, "beta") ? "bias" : NULL;
    if (!newer || !qd_matches("?(xlm-)?(ro)bert?(a)", qd_model_type(unwrapped->config)))
        return qd_checkpoint_add(unwrapped, given, tensor, error);
    char *name = qd_format(error, "%.*s%s", (int)(part - given), given, newer);
    bool ok = name && qd_checkpoint_add(unwrapped, name, tensor, error);
    free(name);
    return ok;
}

static bool add_renamed(const renaming *r, qd_checkpoint *unwrapped, qd_error *error) {
    size_t renamed = 0, example = 0;
    for (size_t i = 0; i < r->count; i++) {
        qd_tensor tensor = *qd_tensor_at(r->folder, i);
        if (strcmp(tensor.name, r->names[i]) != 0) {
            tensor.source_name = tensor.name;
            example = renamed++ ? example : i;
        }
        if (!add_under_newer_name(unwrapped, r->names[i], &tensor, error))
            return false;
    }
    return !renamed || qd_warn(&unwrapped->warnings, QD_ASSUMPTION, NULL, error,
                               "a training wrapper's prefix was removed from the names of %zu "
                               "tensors: '%.150s' is read as '%.150s'",
                               renamed, qd_tensor_at(r->folder, example)->name, r->names[example]);
}

qd_checkpoint *qd_unwrap(const qd_checkpoint *folder, qd_error *error) {
    renaming r = {.folder = folder, .count = folder->tensors.count};
    r.names = qd_allocate(r.count, sizeof *r.names, error);
    qd_checkpoint *unwrapped =
        r.names && rename_all(&r, error) ? qd_checkpoint_derive(folder, error) : NULL;
    if (unwrapped && !add_renamed(&r, unwrapped, error)) {
        qd_checkpoint_free(unwrapped);
        unwrapped = NULL;
    }
    for (size_t i = 0; r.names && i < r.count; i++)
        free(r.names[i]);
    free(r.names);
    return unwrapped;
}
