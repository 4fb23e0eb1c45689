/* POST /quantize, /dequantize, /evaluate and /importance: from a request to a job, and from the
 * finished job to one of three replies. */
#include "base/config.h"
#include "base/health.h"
#include "base/problem.h"
#include "blobs/results.h"
#include "http/exchange/blob_reply.h"
#include "http/exchange/waiting.h"
#include "http/routes/routes.h"
#include "http/uploads/upload.h"
#include "jobs/limits/quotas.h"
#include "jobs/queue/idempotency.h"
#include "jobs/queue/queue.h"
#include "jobs/scheduler/scheduler.h"
#include "jobs/work/cost.h"

enum { CHORE_BYTES = 4 << 20 }; /* to hash or to store more would hold up the chores */
#define LONGEST_SMALL SECOND

static const char *key_of(const request *self) {
    const char *key;
    qd_error ignored;
    request_key(self, &key, &ignored);
    return key;
}

/* A request that has come before needs no room in the queue. */
static bool begin(request *self, qd_operation operation, qd_error *error) {
    const char *key;
    if (!request_key(self, &key, error) || !upload_begin(self, operation, error))
        return false;
    if (key)
        return health_of(DATABASE, error);
    bool stores = order_flag(&self->order, "async") && upload_length(self) > CHORE_BYTES &&
                  upload_length(self) != UNKNOWN_SIZE;
    return queue_has_room(self->owner, error) &&
           (!stores || quota_may_allow_bytes(self->owner, upload_length(self), error));
}

bool begin_quantize(request *self, qd_error *error) { return begin(self, QD_QUANTIZE, error); }

bool begin_dequantize(request *self, qd_error *error) { return begin(self, QD_DEQUANTIZE, error); }

bool begin_evaluate(request *self, qd_error *error) { return begin(self, QD_EVALUATE, error); }

bool begin_importance(request *self, qd_error *error) { return begin(self, QD_IMPORTANCE, error); }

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
        self->order.operation == QD_EVALUATE || header_has(self, "Accept", "json"))
        return true;
    if (header_has(self, "Accept", "multipart/mixed"))
        return qd_options_set(options, "response", "multipart", error);
    return !header_has(self, "Accept", "application/octet-stream") ||
           qd_options_set(options, "response", "blob", error);
}

/* The JSON and the blob's headers, the blob, and the closing boundary. Takes `blob`. */
static void reply_mixed(request *self, blob_reader *blob, place result) {
    const job *j = self->job;
    char boundary[ID_LENGTH + 1], type[128];
    qd_error error;
    char *json = make_id(boundary, &error)
                     ? allocated(job_text(j->summary, j->outcome.tensors), &error)
                     : NULL;
    char *frame =
        json ? allocated(
                   format_text(
                       "--%s\r\nContent-Type: application/json\r\n\r\n%s\r\n"
                       "--%s\r\nContent-Type: application/octet-stream\r\n"
                       "Content-Disposition: attachment; filename=\"%s\"\r\n\r\n\r\n--%s--\r\n",
                       boundary, json, boundary, result.filename, boundary),
                   &error)
             : NULL;
    free(json);
    if (!frame) {
        blob_close(blob);
        reply_error(self, &error);
        return;
    }
    snprintf(type, sizeof type, "multipart/mixed; boundary=%s", boundary);
    reply_framed(self, type, frame, strlen(frame) - strlen("\r\n----\r\n") - ID_LENGTH, blob,
                 result.offset, result.bytes);
}

static const char *response_of(const job *j) {
    return qd_options_get(j->order.options, "response", "json");
}

static void reply_result(request *self) {
    const job *j = self->job;
    place result = place_of(j->outcome.result);
    qd_error error;
    blob_reader *blob = j->outcome.blob ? blob_of_spool(j->outcome.blob, &error)
                                        : blob_open(result_blob_name(j->id, j->outcome.result).text,
                                                    result.offset, &error);
    if (!blob) {
        reply_error(self, &error);
    } else if (is(response_of(j), "multipart")) {
        reply_mixed(self, blob, result);
    } else {
        reply_blob(self, MHD_HTTP_OK, blob, result.offset, result.bytes);
        reply_header(self, "Content-Disposition", "attachment; filename=\"%s\"", result.filename);
    }
}

static step reply_outcome(request *self) {
    const job *j = self->job;
    if (j->status != SUCCEEDED)
        reply_error(self, &j->error);
    else if (is(response_of(j), "json"))
        reply_job(self, MHD_HTTP_OK);
    else
        reply_result(self);
    reply_header(self, "Quantd-Job", "%s", j->id);
    if (j->status == SUCCEEDED)
        reply_header(self, "Quantd-Compression-Ratio", "%.9g", j->outcome.compression_ratio);
    return REPLIED;
}

/* A server that is closing still gives what it has waited for. */
static step reply_finished(request *self) {
    const job *j = self->job;
    if (!job_finished(j))
        return reply_error(self, &shutting_down);
    bool fetches = j->status == SUCCEEDED && !j->outcome.blob && !is(response_of(j), "json");
    return fetches && request_suspend(self) ? request_defer(self, BLOBS, reply_outcome)
                                            : reply_outcome(self);
}

static bool submit(request *self, qd_error *error) {
    const char *key = key_of(self);
    if (!(key ? order_check_options : order_check)(&self->job->order, error))
        return false;
    return key ? (self->job = submit_once(self->job, key, error)) != NULL
               : queue_submit(self->job, error);
}

static step enqueue(request *self) {
    qd_error error;
    bool waits = !order_flag(&self->job->order, "async");
    if (!submit(self, &error))
        return reply_error(self, &error);
    if (waits)
        return wait_for_job(self, AS_OWNER, reply_finished);
    reply_job(self, MHD_HTTP_ACCEPTED);
    reply_header(self, MHD_HTTP_HEADER_LOCATION, "/jobs/%s", self->job->id);
    return REPLIED;
}

static bool blocks(const request *self) {
    const order *o = &self->job->order;
    return order_refers(o) || order_destination(o) || order_webhook(o) || key_of(self) ||
           queue_blocks(self->job);
}

static step hand_over(request *self) {
    if (!blocks(self))
        return enqueue(self);
    pool_kind for_large = key_of(self) && !config.blob_store ? COMPUTING : STORING;
    return request_defer(
        self, order_upload_bytes(&self->job->order) > CHORE_BYTES ? for_large : BLOBS, enqueue);
}

static step find_cost(request *self) {
    job *fresh = self->job;
    qd_error error;
    fresh->run->cost = cost_of_new(fresh);
    fresh->small &= fresh->run->cost.time <= LONGEST_SMALL;
    return cost_fits(fresh, fresh->run->cost, &error) ? hand_over(self) : reply_error(self, &error);
}

/* A job that starts at once finds its cost on its worker. */
static step take_order(request *self) {
    qd_error error;
    if (!upload_finish(self, &error) || !apply_headers(self, &error) ||
        !(self->job = job_new(&self->order, &error)))
        return reply_error(self, &error);
    self->job->run->cost = cost_guess(self->job);
    if (self->job->run->downloads || cost_is_plain(self->job) ||
        (!queue_blocks(self->job) && !key_of(self) && scheduler_is_idle()))
        return hand_over(self);
    return request_defer(self, PLANNING, find_cost);
}

step submit_job(request *self) {
    return upload_received(self) <= QUICK_BYTES ? take_order(self)
                                                : request_defer(self, CHORES, take_order);
}
