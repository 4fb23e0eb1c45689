#include "store/destination.h"

#include "base/log.h"
#include "net/s3.h"
#include "net/xml.h"
#include "store/results.h"

enum {
    PART_BYTES = 16 << 20, /* what a broken connection costs */
    MOST_PARTS = 10000,    /* S3's limit */
};
/* What a cancelled job still spends on taking its parts back. */
#define LAST_WORDS (700 * MILLISECOND)

typedef struct copy {
    client client;
    bucket bucket;
    const char *folder, *name; /* of the object being written */
    char *upload;              /* "uploadId=...", while it goes in parts */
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

static bool ask(copy *self, const char *method, const char *query, const excerpt *body,
                qd_error *error) {
    s3_request request = {self->folder, self->name, query, .exchange = {method, .body = body}};
    return s3_send(&self->client, &self->bucket, &request, NULL, error);
}

/* Returns the reply, whose root must be `root`; or NULL. */
static json_t *post(copy *self, const char *query, const char *text, const char *root,
                    qd_error *error) {
    excerpt body = {qd_source_memory(text, strlen(text)), 0, strlen(text)};
    s3_request request = {self->folder, self->name, query, {"POST", .body = &body}, root};
    json_t *reply = NULL;
    s3_send(&self->client, &self->bucket, &request, &reply, error);
    return reply;
}

static bool begin_parts(copy *self, qd_error *error) {
    json_t *reply = post(self, "uploads=", "", "/InitiateMultipartUploadResult/UploadId", error);
    char *id =
        reply ? url_escape(xml_text(reply, "/InitiateMultipartUploadResult/UploadId", 0), error)
              : NULL;
    self->upload = id ? allocated(format_text("uploadId=%s", id), error) : NULL;
    free(id);
    json_decref(reply);
    return self->upload != NULL;
}

typedef struct grace {
    progress *watch;
    moment end;
} grace;

static bool within_grace(const progress *p) {
    grace *g = p->context;
    if (g->watch->report(g->watch))
        g->end = now() + LAST_WORDS;
    return now() < g->end;
}

/* Parts that are neither joined nor aborted are kept and billed, and no listing shows them. */
static void abort_parts(copy *self) {
    grace g = {self->client.progress, now() + LAST_WORDS};
    progress patient = {within_grace, &g, 0, 0};
    qd_error error;
    self->client.progress = &patient;
    if (!ask(self, "DELETE", self->upload, NULL, &error))
        log_event("error", json_pack("{ss so}", "bucket", self->bucket.name, "detail",
                                     text_json(error.detail)));
    self->client.progress = g.watch;
}

static bool put_part(copy *self, int number, const excerpt *part, FILE *list, qd_error *error) {
    char *query = allocated(format_text("partNumber=%d&%s", number, self->upload), error);
    bool ok = query && ask(self, "PUT", query, part, error);
    free(query);
    const char *tag = ok ? client_header(&self->client, "ETag") : NULL;
    if (!tag || strpbrk(tag, "<>&"))
        return ok && qd_fail(error, DESTINATION_FAILED, "S3 gave part %d no usable ETag", number);
    fprintf(list, "<Part><PartNumber>%d</PartNumber><ETag>%s</ETag></Part>", number, tag);
    return true;
}

static bool put_parts(copy *self, const excerpt *whole, qd_error *error) {
    char *text = NULL;
    size_t bytes;
    FILE *list = allocated(open_memstream(&text, &bytes), error);
    if (!list)
        return false;
    uint64_t step = MAX(PART_BYTES, whole->bytes / MOST_PARTS + 1);
    bool ok = true;
    fputs("<CompleteMultipartUpload>", list);
    for (uint64_t at = 0; ok && at < whole->bytes; at += step)
        ok = put_part(self, (int)(at / step) + 1,
                      &(excerpt){whole->source, whole->offset + at, MIN(step, whole->bytes - at)},
                      list, error);
    fputs("</CompleteMultipartUpload>", list);
    ok = (!fclose(list) || qd_fail_memory(error)) && ok;
    json_t *reply =
        ok ? post(self, self->upload, text, "/CompleteMultipartUploadResult", error) : NULL;
    ok = reply != NULL;
    json_decref(reply);
    free(text);
    return ok;
}

static bool put(copy *self, const spool *blob, place where, qd_error *error) {
    excerpt whole = {spool_source(blob), where.offset, where.bytes};
    if (whole.bytes <= PART_BYTES)
        return ask(self, "PUT", NULL, &whole, error);
    if (!begin_parts(self, error))
        return false;
    bool ok = put_parts(self, &whole, error);
    if (!ok)
        abort_parts(self);
    free(self->upload);
    return ok;
}

static bool is_folder(const char *key) { return !*key || key[strlen(key) - 1] == '/'; }

/* Beginning an upload takes the right to write, where a look at the bucket takes that to list. */
bool destination_try(const char *url, progress *watch, qd_error *error) {
    copy c;
    bool ok = parse(&c, url, watch, error);
    c.name = ok && is_folder(c.folder) ? "quantd" : "";
    ok = ok && begin_parts(&c, error);
    if (ok)
        abort_parts(&c);
    free(c.upload);
    return finish(&c, ok, error);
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
