#include "references/destination.h"

#include <fnmatch.h>

#include "blobs/results.h"
#include "net/s3_upload.h"
#include "references/kind.h"

#define CONFIG "config.json"

typedef struct copy {
    client client;
    bucket bucket;
    const char *folder, *name; /* of the object being written */
} copy;

static bool parse(copy *self, const char *url, progress *watch, qd_error *error) {
    *self = (copy){{watch, DESTINATION_FAILED, .status = 0}, .name = ""};
    self->folder = s3_parse(url, &self->bucket, error);
    return self->folder && (s3_is_listed(&self->bucket) ||
                            qd_fail(error, FORBIDDEN_SOURCE,
                                    "the server was not given the bucket '%s' with --s3-bucket",
                                    self->bucket.name));
}

static bool finish(copy *self, bool ok, qd_error *error) {
    client_free(&self->client);
    return ok || qd_fail(error, error->code, "`destination`: %s", error->detail);
}

bool destination_check(const qd_options *options, qd_error *error) {
    const char *url = qd_options_get(options, "destination", NULL);
    copy c;
    return finish(&c, parse(&c, url, NULL, error), error);
}

static s3_object object_of(copy *self) {
    return (s3_object){&self->client, &self->bucket, self->folder, self->name};
}

static excerpt excerpt_of(const spool *blob, place where) {
    return (excerpt){spool_source(blob), where.offset, where.bytes};
}

static bool is_folder(const char *key) { return !*key || key[strlen(key) - 1] == '/'; }

bool destination_try(const qd_options *options, progress *watch, qd_error *error) {
    const char *url = qd_options_get(options, "destination", NULL);
    copy c;
    bool ok = parse(&c, url, watch, error);
    c.name = ok && is_folder(c.folder) ? "quantd" : "";
    s3_object to = object_of(&c);
    return finish(&c, ok && s3_try_put(&to, error), error);
}

/* The URL of the object, or of the folder of a result of several files. */
static char *target_of(const char *url, const json_t *result, qd_error *error) {
    const json_t *files = json_object_get(result, "files");
    bool folder = is_folder(url) || !strchr(url + strlen(S3_PREFIX), '/');
    return allocated(format_text(S3_PREFIX "%s%s%s", url + strlen(S3_PREFIX),
                                 (files || folder) && !is_folder(url) ? "/" : "",
                                 folder && !files ? place_of(result).filename : ""),
                     error);
}

static bool spares(const char *target, const char *name, const file_set *read, qd_error *error) {
    char *url = allocated(format_text("%s%s", target, name), error);
    size_t length = strlen(read->s3_folder);
    bool ok = url != NULL, is_inside = ok && !strncmp(url, read->s3_folder, length);
    for (size_t i = 0; is_inside && ok && i < read->count; i++)
        ok = !is(url + length, read->items[i].name) ||
             qd_fail(error, QD_INVALID_OPTION,
                     "`destination` would replace %.300s, which this job reads; give another", url);
    free(url);
    return ok;
}

bool destination_spares(const qd_options *options, const json_t *result, const file_set *read,
                        qd_error *error) {
    const char *url = qd_options_get(options, "destination", NULL);
    if (!read->s3_folder)
        return true;
    const json_t *files = json_object_get(result, "files");
    char *target = target_of(url, result, error);
    bool ok = target && (files || spares(target, "", read, error));
    for (size_t i = 0; ok && i < json_array_size(files); i++)
        ok = spares(target, place_of(json_array_get(files, i)).filename, read, error);
    free(target);
    return ok;
}

/* The count, if none has this name. */
static size_t index_of(const json_t *files, const char *name) {
    size_t i = 0;
    while (i < json_array_size(files) && !is(place_of(json_array_get(files, i)).filename, name))
        i++;
    return i;
}

static bool has_file(const json_t *files, const char *name) {
    return index_of(files, name) < json_array_size(files);
}

/* vLLM reads every safetensors file, or those of an index, and transformers applies an adapter. */
static bool would_be_loaded(const char *name) {
    return !fnmatch("@(*.safetensors|model.safetensors.index.json|adapter_config.json)", name,
                    FNM_EXTMATCH);
}

bool destination_check_neighbours(const qd_options *options, const json_t *result, progress *watch,
                                  qd_error *error) {
    const char *url = qd_options_get(options, "destination", NULL);
    const json_t *files = json_object_get(result, "files");
    if (!has_file(files, CONFIG))
        return true;
    char *target = target_of(url, result, error);
    reference *folder = target ? reference_new(target, "", watch, error) : NULL;
    listing found = {0};
    bool ok =
        folder && s3_references.parse(folder, error) &&
        (s3_references.list(folder, MAX_PAGES, &found, error) || !qd_error_is(error, QD_CANCELLED));
    for (const qd_file *each = found.items; ok && each && each < found.items + found.count; each++)
        ok = !would_be_loaded(each->name) || has_file(files, each->name) ||
             qd_fail(error, QD_INVALID_OPTION,
                     "`destination` holds another model's '%.200s', which would be loaded with the "
                     "result; give an empty prefix",
                     each->name);
    listing_free(&found);
    reference_release(folder);
    free(target);
    return ok;
}

/* Without this file no loader opens the others. */
static size_t entry_of(const json_t *files) {
    return has_file(files, CONFIG) ? index_of(files, CONFIG) : 0;
}

static bool put_files(copy *self, const spool *blob, const json_t *files, qd_error *error) {
    size_t count = json_array_size(files), entry = entry_of(files);
    s3_file *list = allocated(calloc(count, sizeof *list), error);
    for (size_t i = 0; list && i < count; i++) {
        place file = place_of(json_array_get(files, (entry + 1 + i) % count));
        self->name = file.filename;
        self->client.progress->total_bytes += file.bytes;
        list[i] = (s3_file){object_of(self), excerpt_of(blob, file)};
    }
    bool ok = list && s3_put_together(list, count, error);
    free(list);
    return ok;
}

static bool put_whole(copy *self, const spool *blob, place whole, qd_error *error) {
    s3_object to = object_of(self);
    excerpt bytes = excerpt_of(blob, whole);
    self->client.progress->total_bytes = whole.bytes;
    return s3_put(&to, &bytes, error);
}

json_t *destination_copy(const qd_options *options, const spool *blob, const json_t *result,
                         progress *watch, qd_error *error) {
    const char *url = qd_options_get(options, "destination", NULL);
    const json_t *files = json_object_get(result, "files");
    char *target = target_of(url, result, error);
    if (!target)
        return NULL;
    copy c;
    watch->total_bytes = 0;
    bool ok =
        parse(&c, target, watch, error) &&
        (files ? put_files(&c, blob, files, error) : put_whole(&c, blob, place_of(result), error));
    json_t *copied = finish(&c, ok, error) ? allocated(text_json(target), error) : NULL;
    free(target);
    return copied;
}
