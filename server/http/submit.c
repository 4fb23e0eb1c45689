/* POST /quantize and /dequantize: from a request to a job, and from the finished job to one of
 * three replies. */
#include "base/problem.h"
#include "http/routes.h"
#include "http/upload.h"
#include "http/waiting.h"
#include "jobs/idempotency.h"
#include "jobs/queue.h"
#include "store/results.h"

enum {
    CHORE_BYTES = 4 << 20, /* to hash more is computing */
    BLOCK_BYTES = 256 << 10,
    MOST_KEY = 255,
};

static const char *key_of(const request *self) { return request_header(self, "Idempotency-Key"); }

/* A request that has come before needs no room in the queue. */
static bool begin(request *self, qd_operation operation, qd_error *error) {
    const char *key = key_of(self);
    if (key && (!*key || strlen(key) > MOST_KEY))
        return qd_fail(error, QD_INVALID_OPTION, "an Idempotency-Key has 1 to %d characters",
                       MOST_KEY);
    return upload_begin(self, operation, error) && (key || queue_has_room(error));
}

bool begin_quantize(request *self, qd_error *error) { return begin(self, QD_QUANTIZE, error); }

bool begin_dequantize(request *self, qd_error *error) { return begin(self, QD_DEQUANTIZE, error); }

static bool header_has(const request *self, const char *name, const char *word) {
    const char *value = request_header(self, name);
    return value && strcasestr(value, word);
}

/* Headers are preferences: they speak only where the options are silent, and leave room. */
static bool apply_headers(request *self, qd_error *error) {
    qd_options *options = self->order.options;
    const char *response = qd_options_get(options, "response", NULL);
    if (response && !is(response, "json"))
        return true;
    if (header_has(self, "Prefer", "respond-async") && !qd_options_get(options, "async", NULL))
        return qd_options_set(options, "async", "true", error);
    if (response || order_flag(&self->order, "async") || order_flag(&self->order, "dry_run") ||
        header_has(self, "Accept", "json"))
        return true;
    if (header_has(self, "Accept", "multipart/mixed"))
        return qd_options_set(options, "response", "multipart", error);
    return !header_has(self, "Accept", "application/octet-stream") ||
           qd_options_set(options, "response", "blob", error);
}

/* The JSON and the blob's headers, the blob, and the closing boundary. */
typedef struct mixed {
    qd_source blob;
    uint64_t offset, bytes;
    size_t head_bytes, text_bytes;
    char *text; /* all but the blob */
} mixed;

static ssize_t read_mixed(void *context, uint64_t at, char *buffer, size_t room) {
    const mixed *m = context;
    qd_error error;
    if (at >= m->head_bytes && at < m->head_bytes + m->bytes) {
        room = MIN(room, m->head_bytes + m->bytes - at);
        return qd_source_read(&m->blob, m->offset + at - m->head_bytes, buffer, room, &error)
                   ? (ssize_t)room
                   : MHD_CONTENT_READER_END_WITH_ERROR;
    }
    size_t from = at < m->head_bytes ? at : at - m->bytes,
           end = at < m->head_bytes ? m->head_bytes : m->text_bytes;
    room = MIN(room, end - from);
    memcpy(buffer, m->text + from, room);
    return (ssize_t)room;
}

static void free_mixed(void *context) {
    free(((mixed *)context)->text);
    free(context);
}

static step reply_mixed(request *self) {
    const job *j = self->job;
    place result = place_of(j->outcome.result);
    char boundary[ID_LENGTH + 1], type[128];
    qd_error error;
    if (!make_id(boundary, &error))
        return reply_error(self, &error);
    char *json = job_text(j->summary, j->outcome.tensors);
    char *text =
        json ? format_text("--%s\r\nContent-Type: application/json\r\n\r\n%s\r\n"
                           "--%s\r\nContent-Type: application/octet-stream\r\n"
                           "Content-Disposition: attachment; filename=\"%s\"\r\n\r\n\r\n--%s--\r\n",
                           boundary, json, boundary, result.filename, boundary)
             : NULL;
    free(json);
    mixed *m = text ? malloc(sizeof *m) : NULL;
    struct MHD_Response *response = NULL;
    if (m) {
        *m = (mixed){spool_source(j->outcome.blob),
                     result.offset,
                     result.bytes,
                     strlen(text) - strlen("\r\n----\r\n") - ID_LENGTH,
                     strlen(text),
                     text};
        response = MHD_create_response_from_callback(m->text_bytes + m->bytes, BLOCK_BYTES,
                                                     read_mixed, m, free_mixed);
    }
    if (!response) {
        free(text);
        free(m);
    }
    snprintf(type, sizeof type, "multipart/mixed; boundary=%s", boundary);
    return reply(self, MHD_HTTP_OK, response, type);
}

static step reply_finished(request *self) {
    const job *j = self->job;
    const char *response = qd_options_get(j->order.options, "response", "json");
    if (!job_finished(j))
        return reply_error(self, &shutting_down);
    if (j->status != SUCCEEDED) {
        reply_error(self, &j->error);
    } else if (is(response, "json")) {
        reply_job(self, MHD_HTTP_OK);
    } else if (is(response, "multipart")) {
        reply_mixed(self);
    } else {
        place result = place_of(j->outcome.result);
        reply_blob(self, MHD_HTTP_OK, j->outcome.blob, result.offset, result.bytes);
        reply_header(self, "Content-Disposition", "attachment; filename=\"%s\"", result.filename);
    }
    reply_header(self, "Quantd-Job", "%s", j->id);
    if (j->status == SUCCEEDED)
        reply_header(self, "Quantd-Compression-Ratio", "%.9g", j->outcome.compression_ratio);
    return REPLIED;
}

static bool submit(request *self, qd_error *error) {
    const char *key = key_of(self);
    if (!(key ? order_check_options : order_check)(&self->order, error) ||
        !(self->job = job_new(&self->order, error)))
        return false;
    return key ? (self->job = submit_once(self->job, key, error)) != NULL
               : queue_submit(self->job, error);
}

static step enqueue(request *self) {
    qd_error error;
    bool waits = !order_flag(&self->order, "async");
    if (!submit(self, &error))
        return reply_error(self, &error);
    if (waits)
        return wait_for_job(self, AS_OWNER, reply_finished);
    reply_job(self, MHD_HTTP_ACCEPTED);
    reply_header(self, MHD_HTTP_HEADER_LOCATION, "/jobs/%s", self->job->id);
    return REPLIED;
}

static step take_order(request *self) {
    qd_error error;
    if (!upload_finish(self, &error) || !apply_headers(self, &error))
        return reply_error(self, &error);
    bool blocks = order_flag(&self->order, "async") || order_refers(&self->order) ||
                  order_destination(&self->order) || order_webhook(&self->order) || key_of(self);
    return blocks && !self->suspended ? request_defer(self, CHORES, enqueue) : enqueue(self);
}

step submit_job(request *self) {
    uint64_t bytes = upload_received(self);
    if (bytes <= QUICK_BYTES)
        return take_order(self);
    bool computes = bytes > CHORE_BYTES && key_of(self);
    return request_defer(self, computes ? COMPUTING : CHORES, take_order);
}
