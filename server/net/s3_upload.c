#include "net/s3_upload.h"

#include "base/log.h"
#include "net/digest.h"
#include "net/xml.h"

enum {
    PART_BYTES = 16 << 20, /* what a broken connection costs */
    MAX_PARTS = 10000,     /* S3's limit */
};
/* What a cancelled job still spends on taking its parts back. */
#define LAST_WORDS (700 * MILLISECOND)
/* And on completing a set of uploads, once it has begun that. */
#define LAST_STEPS (10 * SECOND)

typedef struct upload {
    s3_object to;
    char *id;    /* "uploadId=...", while it goes in parts */
    char *parts; /* the XML that joins them, once all are sent */
} upload;

typedef struct checksum {
    char header[64];
} checksum;

/* A bucket with Object Lock takes nothing without one, and any other checks the bytes by it. */
static bool sum_up(const client *via, const excerpt *body, checksum *sum, qd_error *error) {
    unsigned char digest[16];
    char *encoded = digest_of(via, body, GNUTLS_DIG_MD5, digest, error)
                        ? base64_of(digest, sizeof digest, error)
                        : NULL;
    if (!encoded)
        return false;
    snprintf(sum->header, sizeof sum->header, "Content-MD5: %s", encoded);
    free(encoded);
    return true;
}

static bool ask(upload *self, const char *method, const char *query, const excerpt *body,
                qd_error *error) {
    checksum sum;
    const char *headers[] = {body ? sum.header : NULL, NULL};
    s3_request request = {self->to.folder, self->to.name, query,
                          .exchange = {method, .body = body, .headers = headers}};
    return (!body || sum_up(self->to.client, body, &sum, error)) &&
           s3_send(self->to.client, self->to.bucket, &request, NULL, error);
}

/* Returns the reply, whose root must be `root`; or NULL. */
static json_t *post(upload *self, const char *query, const char *text, const char *root,
                    qd_error *error) {
    excerpt body = excerpt_of_text(text);
    exchange x = {"POST", .body = &body, .slow_reply = *text != '\0'}; /* to join the parts */
    s3_request request = {self->to.folder, self->to.name, query, x, root};
    json_t *reply = NULL;
    s3_send(self->to.client, self->to.bucket, &request, &reply, error);
    return reply;
}

static bool begin_parts(upload *self, qd_error *error) {
    json_t *reply = post(self, "uploads=", "", "/InitiateMultipartUploadResult/UploadId", error);
    char *id =
        reply ? url_escape(xml_text(reply, "/InitiateMultipartUploadResult/UploadId", 0), error)
              : NULL;
    self->id = id ? allocated(format_text("uploadId=%s", id), error) : NULL;
    free(id);
    json_decref(reply);
    return self->id != NULL;
}

typedef struct grace {
    progress *watch;
    moment span, end;
} grace;

static bool within_grace(const progress *p) {
    grace *g = p->context;
    if (g->watch->report(g->watch))
        g->end = steady_now() + g->span;
    return steady_now() < g->end;
}

/* Parts that are neither joined nor aborted are kept and billed, and no listing shows them. */
static void abort_parts(upload *self) {
    grace g = {self->to.client->progress, LAST_WORDS, steady_now() + LAST_WORDS};
    progress patient = {within_grace, &g, 0, 0};
    qd_error error;
    self->to.client->progress = &patient;
    if (!ask(self, "DELETE", self->id, NULL, &error))
        log_event("error", json_pack("{ss so}", "bucket", self->to.bucket->name, "detail",
                                     text_json(error.detail)));
    self->to.client->progress = g.watch;
}

static bool put_part(upload *self, int number, const excerpt *part, FILE *list, qd_error *error) {
    char *query = allocated(format_text("partNumber=%d&%s", number, self->id), error);
    bool ok = query && ask(self, "PUT", query, part, error);
    free(query);
    const char *tag = ok ? client_header(self->to.client, "ETag") : NULL;
    if (!tag || strpbrk(tag, "<>&"))
        return ok &&
               qd_fail(error, self->to.client->failure, "S3 gave part %d no usable ETag", number);
    fprintf(list, "<Part><PartNumber>%d</PartNumber><ETag>%s</ETag></Part>", number, tag);
    return true;
}

static bool put_parts(upload *self, const excerpt *whole, qd_error *error) {
    size_t bytes;
    FILE *list =
        begin_parts(self, error) ? allocated(open_memstream(&self->parts, &bytes), error) : NULL;
    if (!list)
        return false;
    uint64_t step = MAX(PART_BYTES, whole->bytes / MAX_PARTS + 1);
    bool ok = true;
    fputs("<CompleteMultipartUpload>", list);
    for (uint64_t at = 0; ok && (!at || at < whole->bytes); at += step) {
        excerpt part = excerpt_part(whole, at, step);
        ok = put_part(self, (int)(at / step) + 1, &part, list, error);
    }
    fputs("</CompleteMultipartUpload>", list);
    return (!fclose(list) || qd_fail_memory(error)) && ok;
}

static bool join_parts(upload *self, qd_error *error) {
    json_t *reply = post(self, self->id, self->parts, "/CompleteMultipartUploadResult", error);
    if (!reply)
        return false;
    json_decref(reply);
    free(self->id);
    self->id = NULL;
    return true;
}

/* Aborts it unless it was joined, and leaves the client's status as it was. */
static void end_upload(upload *self) {
    long status = self->to.client->status;
    if (self->id)
        abort_parts(self);
    self->to.client->status = status;
    free(self->id);
    free(self->parts);
}

bool s3_put(const s3_object *to, const excerpt *whole, qd_error *error) {
    upload u = {*to, .id = NULL};
    if (whole->bytes <= PART_BYTES)
        return ask(&u, "PUT", NULL, whole, error);
    bool ok = put_parts(&u, whole, error) && join_parts(&u, error);
    end_upload(&u);
    return ok;
}

static bool blame(const upload *self, qd_error *error) {
    return qd_fail(error, error->code, "file '%.100s': %s", self->to.name, error->detail);
}

static bool join_all(upload *uploads, size_t count, qd_error *error) {
    upload *last = &uploads[count - 1];
    client *via = last->to.client;
    grace g = {via->progress, LAST_STEPS, steady_now() + LAST_STEPS};
    progress patient = {within_grace, &g, 0, 0};
    via->progress = &patient;
    bool ok = ask(last, "DELETE", NULL, NULL, error) || via->status == 403 || via->status == 404 ||
              blame(last, error);
    for (size_t i = 0; ok && i < count; i++)
        ok = join_parts(&uploads[i], error) || blame(&uploads[i], error);
    via->progress = g.watch;
    return ok;
}

bool s3_put_together(const s3_file *files, size_t count, qd_error *error) {
    upload *uploads = allocated(calloc(count, sizeof *uploads), error);
    size_t begun = 0;
    bool ok = uploads != NULL;
    for (; ok && begun < count; begun++) {
        uploads[begun].to = files[begun].to;
        ok =
            put_parts(&uploads[begun], &files[begun].bytes, error) || blame(&uploads[begun], error);
    }
    ok = ok && join_all(uploads, count, error);
    while (begun)
        end_upload(&uploads[--begun]);
    free(uploads);
    return ok;
}

/* Beginning an upload takes the right to write, where a look at the bucket takes that to list. */
bool s3_try_put(const s3_object *to, qd_error *error) {
    upload u = {*to, .id = NULL};
    bool ok = begin_parts(&u, error);
    end_upload(&u);
    return ok;
}
