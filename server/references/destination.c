/* The table of destination kinds, and the checks that keep a copy from spoiling a model. */
#include "references/destination.h"

#include <fnmatch.h>
#include <strings.h>

#include "references/destination_kind.h"

static const destination_kind *const kinds[] = {&s3_destinations, &hf_destinations};

static bool blame(qd_error *error) {
    return qd_fail(error, error->code, "`destination`: %s", error->detail);
}

/* NULL if the URL is of no kind. */
static const destination_kind *begin(destination *to, const qd_options *options, progress *watch,
                                     qd_error *error) {
    *to = (destination){options, qd_options_get(options, "destination", ""), watch};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        const char *prefix = kinds[i]->references->prefix;
        if (!strncasecmp(to->url, prefix, strlen(prefix)))
            return kinds[i];
    }
    qd_fail(error, QD_INVALID_OPTION,
            "it must be of the form s3://bucket/key or hf://owner/name[@branch][/folder]");
    return NULL;
}

bool destination_check(const qd_options *options, qd_error *error) {
    destination to;
    const destination_kind *kind = begin(&to, options, NULL, error);
    return (kind && kind->check(&to, error)) || blame(error);
}

bool destination_try(const qd_options *options, progress *watch, qd_error *error) {
    destination to;
    const destination_kind *kind = begin(&to, options, watch, error);
    return (kind && kind->try_writing(&to, error)) || blame(error);
}

/* The result's place, as a reference to it would be parsed; or NULL. */
static reference *parse_target(const destination_kind *kind, const destination *to,
                               const json_t *result, qd_error *error) {
    char *url = kind ? kind->target_of(to, result, error) : NULL;
    reference *target = url ? reference_new(url, "", to->watch, error) : NULL;
    free(url);
    if (target && (target->kind = kind->references)->parse(target, error))
        return target;
    reference_release(target);
    return NULL;
}

static bool spares(const char *folder, const char *name, const file_set *read, qd_error *error) {
    char *url = allocated(format_text("%s%s", folder, name), error);
    size_t length = strlen(read->origin);
    bool ok = url != NULL, is_inside = ok && !strncmp(url, read->origin, length);
    for (size_t i = 0; is_inside && ok && i < read->count; i++)
        ok = !is(url + length, read->items[i].name) ||
             qd_fail(error, QD_INVALID_OPTION,
                     "`destination` would replace %.300s, which this job reads; give another", url);
    free(url);
    return ok;
}

bool destination_spares(const qd_options *options, const json_t *result, const file_set *read,
                        qd_error *error) {
    if (!read->origin)
        return true;
    destination to;
    const destination_kind *kind = begin(&to, options, NULL, error);
    const json_t *files = json_object_get(result, "files");
    reference *target = parse_target(kind, &to, result, error);
    char *folder = target ? allocated(target->kind->folder_url(target), error) : NULL;
    bool ok = folder && (files || spares(folder, target->name, read, error));
    for (size_t i = 0; ok && i < json_array_size(files); i++) {
        char *name = kind->name_of(&to, result, place_of(json_array_get(files, i)).filename, error);
        ok = name && (is(kind->never_replaced, name) || spares(folder, name, read, error));
        free(name);
    }
    free(folder);
    reference_release(target);
    return ok;
}

/* vLLM reads every safetensors file, or those of an index, and transformers applies an adapter. */
static bool would_be_loaded(const char *name) {
    return !fnmatch("@(*.safetensors|model.safetensors.index.json|adapter_config.json)", name,
                    FNM_EXTMATCH);
}

static bool has_file(const json_t *files, const char *name) {
    return index_of_file(files, name) < json_array_size(files);
}

/* `config` is the name of a model's config among the result's files. */
static bool check_model_folder(const destination_kind *kind, const destination *to,
                               const json_t *result, const char *config, qd_error *error) {
    int length = (int)(strlen(config) - strlen(MODEL_CONFIG));
    reference *target = parse_target(kind, to, result, error);
    char *folder =
        target ? allocated(format_text("%s%.*s", target->folder, length, config), error) : NULL;
    if (folder) {
        free(target->folder);
        target->folder = folder;
    }
    listing found = {0};
    bool ok = folder && (kind->list(to, target, &found, error) || blame(error));
    for (size_t i = 0; ok && i < found.count; i++) {
        char *name = allocated(format_text("%.*s%s", length, config, found.items[i].name), error);
        ok = name &&
             (!would_be_loaded(name + length) || has_file(json_object_get(result, "files"), name) ||
              qd_fail(error, QD_INVALID_OPTION,
                      "`destination` holds another model's '%.200s', which would be loaded "
                      "with the result; give an empty prefix or folder",
                      name));
        free(name);
    }
    listing_free(&found);
    reference_release(target);
    return ok;
}

/* A file that the user has named goes where they said, as it does on a disk. */
static bool check_lone_file(const destination_kind *kind, const destination *to,
                            const json_t *result, qd_error *error) {
    if (!kind->guards_models || !would_be_loaded(place_of(result).filename))
        return true;
    reference *given = reference_new(to->url, "", NULL, error);
    bool ok = given && kind->references->parse(given, error),
         is_named = ok && would_be_loaded(given->name);
    reference_release(given);
    if (!ok || is_named)
        return ok;
    reference *target = parse_target(kind, to, result, error);
    listing found = {0};
    ok = target && (kind->list(to, target, &found, error) || blame(error));
    for (size_t i = 0; ok && i < found.count; i++)
        ok = !is(found.items[i].name, MODEL_CONFIG) ||
             qd_fail(error, QD_INVALID_OPTION,
                     "`destination` is a model's folder, whose loaders would take the result for "
                     "its weights; give another, or a file's name");
    listing_free(&found);
    reference_release(target);
    return ok;
}

/* A result is one file, one model, or a family with a folder for each. */
bool destination_check_neighbours(const qd_options *options, const json_t *result, progress *watch,
                                  qd_error *error) {
    destination to;
    const destination_kind *kind = begin(&to, options, watch, error);
    const json_t *files = json_object_get(result, "files");
    const char *configs = has_file(files, MODEL_CONFIG) ? MODEL_CONFIG : "*/" MODEL_CONFIG;
    bool ok = kind && (files || check_lone_file(kind, &to, result, error));
    for (size_t i = 0; ok && i < json_array_size(files); i++) {
        const char *name = place_of(json_array_get(files, i)).filename;
        ok = fnmatch(configs, name, FNM_PATHNAME) ||
             check_model_folder(kind, &to, result, name, error);
    }
    return ok;
}

json_t *destination_copy(const qd_options *options, const spool *blob, const json_t *result,
                         progress *watch, qd_error *error) {
    destination to;
    const destination_kind *kind = begin(&to, options, watch, error);
    char *target = kind ? kind->target_of(&to, result, error) : NULL;
    watch->total_bytes = 0;
    bool ok = (target && kind->copy(&to, target, blob, result, error)) || blame(error);
    json_t *copied = ok ? allocated(text_json(target), error) : NULL;
    free(target);
    return copied;
}
