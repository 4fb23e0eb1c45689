#include "jobs/work/base_model.h"

#include "base/url.h"

#define ADVICE "give the base model as the input, and this folder as `adapter`"

/* As in transformers, the name is a folder or a model on the Hub. */
static char *url_of(const char *name, const char *revision, qd_error *error) {
    bool is_path = *name == '/';
    if (!is_path &&
        (*name == '.' || !strchr(name, '/') || strchr(name, '/') != strrchr(name, '/'))) {
        qd_fail(error, QD_UNSUPPORTED_MODEL,
                "the adapter's base model '%.200s' is neither a whole path nor owner/name on the "
                "Hub; " ADVICE,
                name);
        return NULL;
    }
    char *escaped = url_escape(is_path ? name : revision ? revision : "main", error);
    char *url = !escaped  ? NULL
                : is_path ? allocated(format_text("file://%s", escaped), error)
                          : allocated(format_text("hf://%s@%s", name, escaped), error);
    free(escaped);
    return url;
}

bool base_model_find(const order *self, char **url, qd_error *error) {
    const file_set *files = &self->uploads[INPUT];
    *url = NULL;
    if (!order_needs_model(self) || self->base.count || self->uploads[ADAPTER].count)
        return true;
    qd_file list[MAX_FILES];
    for (size_t i = 0; i < files->count; i++)
        list[i] = files_at(files, i);
    char *text = qd_adapter_base(list, files->count, error);
    json_t *base = text ? allocated(json_loads(text, 0, NULL), error) : NULL;
    const char *name = json_string_value(json_object_get(base, "name"));
    bool ok = base &&
              (!name || !*name ||
               (*url = url_of(name, json_string_value(json_object_get(base, "revision")), error)));
    json_decref(base);
    free(text);
    return ok;
}

bool base_model_open(order *self, const char *url, extent wanted, progress *watch,
                     qd_error *error) {
    if (reference_open(url, self->owner, wanted, &self->base, watch, error))
        return true;
    files_free(&self->base);
    return !qd_error_is(error, QD_CANCELLED) &&
           qd_fail(error, error->code, "the adapter's base model: %.350s; if it has moved, " ADVICE,
                   error->detail);
}
