#include "references/destination.h"

#include "blobs/results.h"
#include "net/s3_upload.h"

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

bool destination_check(const char *url, qd_error *error) {
    copy c;
    return finish(&c, parse(&c, url, NULL, error), error);
}

static s3_object object_of(copy *self) {
    return (s3_object){&self->client, &self->bucket, self->folder, self->name};
}

static bool put(copy *self, const spool *blob, place where, qd_error *error) {
    s3_object to = object_of(self);
    return s3_put(&to, &(excerpt){spool_source(blob), where.offset, where.bytes}, error);
}

static bool is_folder(const char *key) { return !*key || key[strlen(key) - 1] == '/'; }

bool destination_try(const char *url, progress *watch, qd_error *error) {
    copy c;
    bool ok = parse(&c, url, watch, error);
    c.name = ok && is_folder(c.folder) ? "quantd" : "";
    s3_object to = object_of(&c);
    return finish(&c, ok && s3_try_put(&to, error), error);
}

static bool put_files(copy *self, const spool *blob, const json_t *files, qd_error *error) {
    for (size_t i = 0; i < json_array_size(files); i++)
        self->client.progress->total_bytes += place_of(json_array_get(files, i)).bytes;
    for (size_t i = 0; i < json_array_size(files); i++) {
        place file = place_of(json_array_get(files, i));
        self->name = file.filename;
        if (!put(self, blob, file, error))
            return qd_fail(error, error->code, "file '%.100s': %s", file.filename, error->detail);
    }
    return true;
}

json_t *destination_copy(const char *url, const spool *blob, const json_t *result, progress *watch,
                         qd_error *error) {
    const json_t *files = json_object_get(result, "files");
    place whole = place_of(result);
    bool folder = is_folder(url) || !strchr(url + strlen(S3_PREFIX), '/');
    char *target = format_text("%s%s%s", url, (files || folder) && !is_folder(url) ? "/" : "",
                               folder && !files ? whole.filename : "");
    if (!allocated(target, error))
        return NULL;
    copy c;
    watch->total_bytes = files ? 0 : whole.bytes;
    bool ok = parse(&c, target, watch, error) &&
              (files ? put_files(&c, blob, files, error) : put(&c, blob, whole, error));
    json_t *copied = finish(&c, ok, error) ? allocated(text_json(target), error) : NULL;
    free(target);
    return copied;
}
