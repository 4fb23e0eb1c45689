/* s3://bucket/key and s3://bucket/prefix/ as destinations. */
#include "net/s3_upload.h"
#include "references/destination_kind.h"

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

static bool check_s3(const destination *to, qd_error *error) {
    copy c;
    if (is(qd_options_get(to->options, "public", NULL), "true") ||
        qd_options_get(to->options, "destination_token", NULL))
        return qd_fail(error, QD_INVALID_OPTION,
                       "`public` and `destination_token` are for hf://, and do nothing for S3");
    return parse(&c, to->url, NULL, error);
}

static s3_object object_of(copy *self) {
    return (s3_object){&self->client, &self->bucket, self->folder, self->name};
}

static bool is_folder(const char *key) { return !*key || key[strlen(key) - 1] == '/'; }

static bool try_s3(const destination *to, qd_error *error) {
    copy c;
    bool ok = parse(&c, to->url, to->watch, error);
    c.name = ok && is_folder(c.folder) ? "quantd" : "";
    s3_object object = object_of(&c);
    ok = ok && s3_try_put(&object, error);
    client_free(&c.client);
    return ok;
}

static char *target_in_s3(const destination *to, const json_t *result, qd_error *error) {
    const json_t *files = json_object_get(result, "files");
    const char *path = to->url + strlen(S3_PREFIX);
    bool folder = is_folder(to->url) || !strchr(path, '/');
    return allocated(
        format_text(S3_PREFIX "%s%s%s", path, (files || folder) && !is_folder(to->url) ? "/" : "",
                    folder && !files ? json_string_value(json_object_get(result, "key")) : ""),
        error);
}

/* The right to write does not bring that to list. */
static bool list_s3(const destination *to, reference *folder, listing *found, qd_error *error) {
    (void)to;
    return s3_references.list(folder, MAX_PAGES, found, error) || !qd_error_is(error, QD_CANCELLED);
}

static bool put_files(copy *self, const spool *blob, const json_t *files, qd_error *error) {
    /* The file without which no loader opens the others goes last: the config, or else the first.
     */
    size_t count = json_array_size(files), entry = index_of_file(files, MODEL_CONFIG);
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

static bool copy_to_s3(const destination *to, const char *target, const spool *blob,
                       const json_t *result, qd_error *error) {
    const json_t *files = json_object_get(result, "files");
    copy c;
    bool ok =
        parse(&c, target, to->watch, error) &&
        (files ? put_files(&c, blob, files, error) : put_whole(&c, blob, place_of(result), error));
    client_free(&c.client);
    return ok;
}

static char *name_in_s3(const destination *to, const json_t *result, const char *file,
                        qd_error *error) {
    (void)to;
    (void)result;
    return allocated(strdup(file), error);
}

const destination_kind s3_destinations = {&s3_references, NULL,         check_s3,
                                          try_s3,         target_in_s3, list_s3,
                                          copy_to_s3,     name_in_s3,   .guards_models = false};
