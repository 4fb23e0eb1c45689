#include "jobs/reports/record.h"

#include "base/config.h"
#include "base/disk.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/problem.h"
#include "blobs/results.h"
#include "jobs/limits/quotas.h"
#include "jobs/reports/webhooks.h"

#define RETRY_DELAY (200 * MILLISECOND)

static _Atomic bool impatient;

/* A waiting job gives up its key if it was cut short or met a fault of the moment, as it does in a
 * crash: to send the request again is then to try again. */
static bool holds_key(const job *self, job_status status) {
    bool passing =
        status == CANCELLED || (status == FAILED && (problem_status(&self->error) >= 500 ||
                                                     qd_error_is(&self->error, QUOTA_EXCEEDED)));
    return *self->idempotency && (order_flag(&self->order, "async") || !passing);
}

/* The uploads of a job whose client waits are stored only on their way to another replica. */
static uint64_t counted(const job *self, uint64_t upload_bytes) {
    return order_flag(&self->order, "async") ? upload_bytes : 0;
}

static job_row row_of(const job *self, job_status status, const char *summary) {
    bool keyed = holds_key(self, status);
    return (job_row){.created = self->created,
                     .id = self->id,
                     .status = status_names[status],
                     .summary = summary,
                     .owner = self->order.owner,
                     .crashes = self->run->crashes,
                     .idempotency = keyed ? self->idempotency : NULL,
                     .fingerprint = keyed ? self->fingerprint : NULL,
                     .cost = self->run->cost.time,
                     .memory = (int64_t)self->run->cost.memory,
                     .claim = self->kind == JOB_CLAIMED ? self->run->claim : NULL,
                     .downloads = self->run->downloads,
                     .awaited = !order_flag(&self->order, "async")};
}

bool job_save(const job *self, qd_error *error) {
    job_status status = self->status;
    char *summary = allocated(job_summary_as(self, status), error);
    job_row row = row_of(self, status, summary);
    row.request = self->run->kept;
    row.bytes = (int64_t)counted(self, self->order.kept_bytes);
    bool ok = summary && database_put_job(
                             &row, self->run->kept && status == QUEUED ? DURABLE : UNSYNCED, error);
    free(summary);
    return ok;
}

/* A row that may have been written needs its uploads. If it was not, they are swept. */
static bool keep_and_save(job *self, qd_error *error) {
    if (!(self->run->kept = order_keep(&self->order, self->id, error)))
        return false;
    if (job_save(self, error))
        return true;
    if (!qd_error_is(error, UNAVAILABLE))
        order_remove_kept(self->run->kept, self->id);
    return false;
}

bool job_store(job *self, qd_error *error) {
    uint64_t bytes = counted(self, order_upload_bytes(&self->order));
    if (bytes && !quota_reserve(self->order.owner, bytes, error))
        return false;
    self->run->has_early_row = true;
    bool ok = keep_and_save(self, error);
    quota_release(self->order.owner, bytes);
    return ok;
}

void records_stop_waiting(void) { impatient = true; }

static bool tries_again(bool at_work, const qd_error *error) {
    if (!at_work || impatient || !qd_error_is(error, UNAVAILABLE))
        return false;
    pause_for(RETRY_DELAY);
    return true;
}

static void log_unsaved(const job *self, const qd_error *error) {
    if (qd_error_is(error, LEASE_LOST))
        log_event(LEASE_LOST, json_pack("{ss}", "job", self->id));
    else
        log_error(self->id, error);
}

void job_put_back(job *self) {
    qd_error error;
    bool at_work = self->started, saved;
    job_move(self, QUEUED, NULL);
    if (!self->run->has_early_row)
        return;
    do
        saved = job_save(self, &error);
    while (!saved && tries_again(at_work, &error));
    if (!saved)
        log_unsaved(self, &error);
}

void job_count_crash(job *self) {
    qd_error fault;
    if ((uint64_t)++self->run->crashes < config.max_attempts) {
        job_put_back(self);
        return;
    }
    qd_fail(&fault, CRASHED,
            "the server died %" PRId64 " times while it ran this job, which is its "
            "--max-attempts; it may lack the memory for it",
            self->run->crashes);
    job_conclude(self, &fault);
}

static bool put_with_webhook(const job_row *row, const char *url, qd_error *error) {
    char *body = allocated(job_text(row->summary, row->tensors), error);
    bool ok = body && database_put_job_and_webhook(row, url, body, error);
    free(body);
    webhooks_wake();
    return ok;
}

static bool put_end(const job *self, job_row *row, qd_error *error) {
    const char *url = order_webhook(&self->order);
    uint64_t bytes = strlen(row->summary) + (row->tensors ? strlen(row->tensors) : 0);
    row->bytes = (int64_t)(bytes + (row->result ? spool_source(self->outcome.blob).size : 0));
    /* Where the reply is all that was promised, the row is a courtesy. */
    if (!row->result && !self->run->has_early_row)
        return !database_has_room(bytes, error) ||
               !quota_may_allow_bytes(row->owner, bytes, error) ||
               database_put_job(row, LAZY, error) || qd_error_is(error, UNAVAILABLE) ||
               qd_error_is(error, QD_DISK_FULL);
    if (row->tensors && !database_has_room(url ? 2 * bytes : bytes, error))
        return false;
    return url ? put_with_webhook(row, url, error)
               : database_put_job(row, self->run->kept || row->result ? DURABLE : UNSYNCED, error);
}

/* Replaces `*summary`, whether or not it can be saved. */
static bool save_end(job *self, job_status status, char **summary, qd_error *error) {
    bool has_blob = self->outcome.result && job_stores_result(self);
    char *result = has_blob ? json_dumps(self->outcome.result, JSON_COMPACT) : NULL;
    free(*summary);
    *summary = job_summary_as(self, status);
    job_row row = row_of(self, status, *summary);
    row.expires = self->finished + config.result_ttl;
    row.tensors = self->outcome.tensors;
    row.result = result;
    bool ok = allocated(*summary, error) && (!has_blob || allocated(result, error)), again = ok;
    for (int tries = 0; again;) {
        ok = put_end(self, &row, error);
        self->run->doubted |= !ok && status == SUCCEEDED && qd_error_is(error, UNAVAILABLE);
        again = !ok &&
                (tries_again(self->kind == JOB_CLAIMED && self->started, error) ||
                 (status == SUCCEEDED && disk_waits(disk_patience_of_thread(), 0, &tries, error)));
    }
    free(result);
    return ok;
}

static void count_end(const job *self, job_status status) {
    moment started = self->started ? self->started : self->finished;
    metrics.jobs[status - SUCCEEDED]++;
    histogram_add(&metrics.queued, started - self->created);
    histogram_add(&metrics.running, self->finished - started);
    if (self->outcome.blob) {
        metrics.input_bytes += files_bytes(order_model(&self->order));
        metrics.output_bytes += place_of(self->outcome.result).bytes;
    }
    log_members(
        "job",
        ",\"request\":\"%s\",\"job\":\"%s\",\"status\":\"%s%s%s\",\"seconds\":" SECONDS_FORMAT,
        self->order.request_id, self->id, status_names[status],
        status == FAILED ? "\",\"code\":\"" : "", status == FAILED ? self->error.code : "",
        AS_SECONDS(self->finished - self->created));
}

static void discard_outcome(job *self) {
    if (self->outcome.blob && job_stores_result(self) && !self->run->doubted)
        blob_remove(result_blob_name(self->id, self->outcome.result).text);
    outcome_free(&self->outcome);
}

/* An end that may have been recorded is neither taken back nor replaced. If it was not, the lease
 * runs out and the job runs again. */
void job_conclude(job *self, const qd_error *error) {
    job_status status = SUCCEEDED;
    qd_error unsaved;
    char *summary = NULL;
    self->finished = now();
    bool saved = !error && save_end(self, status, &summary, &unsaved);
    self->run->doubted = self->run->doubted && !saved && !qd_error_is(&unsaved, LEASE_LOST);
    if (!saved && !(self->run->doubted && self->kind == JOB_CLAIMED)) {
        self->error = error ? *error : unsaved;
        status = qd_error_is(&self->error, QD_CANCELLED) ? CANCELLED : FAILED;
        discard_outcome(self);
        saved = save_end(self, status, &summary, &unsaved);
    }
    if (!saved)
        log_unsaved(self, &unsaved);
    if (saved || self->kind != JOB_CLAIMED)
        count_end(self, status);
    for (file_kind r = 0; r < FILE_KINDS; r++)
        files_free(&self->order.uploads[r]);
    files_free(&self->order.base);
    if (self->run->kept && saved) /* else its row still says unfinished, and it runs again */
        order_remove_kept(self->run->kept, self->id);
    quota_release(self->order.owner, self->run->reserved);
    job_move(self, status, summary);
}
