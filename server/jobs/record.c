#include "jobs/record.h"

#include "base/config.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/problem.h"
#include "jobs/webhooks.h"
#include "store/database.h"
#include "store/results.h"

bool job_has_early_row(const job *self) {
    return self->kept || !self->small || *self->idempotency || order_webhook(&self->order);
}

/* A waiting job gives up its key if it was cut short or met a fault of the moment, as it does in a
 * crash: to send the request again is then to try again. */
static bool holds_key(const job *self, job_status status) {
    bool passing = status == CANCELLED || (status == FAILED && problem_status(&self->error) >= 500);
    return *self->idempotency && (self->kept || !passing);
}

static job_row row_of(const job *self, job_status status, const char *summary) {
    bool keyed = holds_key(self, status);
    return (job_row){.created = self->created,
                     .id = self->id,
                     .status = status_names[status],
                     .summary = summary,
                     .owner = self->order.owner,
                     .crashes = self->crashes,
                     .idempotency = keyed ? self->idempotency : NULL,
                     .fingerprint = keyed ? self->fingerprint : NULL};
}

bool job_save(const job *self, qd_error *error) {
    job_status status = self->status;
    char *summary = allocated(job_summary_as(self, status), error);
    job_row row = row_of(self, status, summary);
    row.request = self->kept;
    bool ok = summary &&
              database_put_job(&row, self->kept && status == QUEUED ? DURABLE : UNSYNCED, error);
    free(summary);
    return ok;
}

static bool put_with_webhook(const job_row *row, const char *url, qd_error *error) {
    char *body = allocated(job_text(row->summary, row->tensors), error);
    bool ok = body && database_put_job_and_webhook(row, url, body, error);
    free(body);
    webhooks_wake();
    return ok;
}

static bool put_end(const job *self, const job_row *row, qd_error *error) {
    const char *url = order_webhook(&self->order);
    uint64_t bytes = strlen(row->summary) + (row->tensors ? strlen(row->tensors) : 0);
    /* Where the reply is all that was promised, the row is a courtesy. */
    if (!row->result && !job_has_early_row(self))
        return !blobs_have_room(bytes, error) || database_put_job(row, LAZY, error);
    if (row->tensors && !blobs_have_room(url ? 2 * bytes : bytes, error))
        return false;
    return url ? put_with_webhook(row, url, error)
               : database_put_job(row, self->kept || row->result ? DURABLE : UNSYNCED, error);
}

static bool save_end(job *self, job_status status, qd_error *error) {
    bool has_blob = self->outcome.result && self->keeps_result;
    char *result = has_blob ? json_dumps(self->outcome.result, JSON_COMPACT) : NULL;
    free(self->summary);
    self->summary = job_summary_as(self, status);
    job_row row = row_of(self, status, self->summary);
    row.expires = self->finished + config.result_ttl;
    row.tensors = self->outcome.tensors;
    row.result = result;
    bool ok = allocated(self->summary, error) && (!has_blob || allocated(result, error)) &&
              put_end(self, &row, error);
    free(result);
    return ok;
}

static void count_end(const job *self, job_status status) {
    moment started = self->started ? self->started : self->finished;
    metrics.jobs[status - SUCCEEDED]++;
    histogram_add(&metrics.queued, started - self->created);
    histogram_add(&metrics.running, self->finished - started);
    if (self->outcome.blob) {
        metrics.input_bytes += files_bytes(&self->order.uploads[INPUT]);
        metrics.output_bytes += place_of(self->outcome.result).bytes;
    }
    log_members(
        "job",
        ",\"request\":\"%s\",\"job\":\"%s\",\"status\":\"%s%s%s\",\"seconds\":" SECONDS_FORMAT,
        self->order.request_id, self->id, status_names[status],
        status == FAILED ? "\",\"code\":\"" : "", status == FAILED ? self->error.code : "",
        AS_SECONDS(self->finished - self->created));
}

void job_conclude(job *self, const qd_error *error) {
    job_status status = SUCCEEDED;
    qd_error unsaved;
    self->finished = now();
    bool saved = !error && save_end(self, status, &unsaved);
    if (!saved) {
        self->error = error ? *error : unsaved;
        status = qd_error_is(&self->error, QD_CANCELLED) ? CANCELLED : FAILED;
        outcome_free(&self->outcome);
        blob_remove(result_blob_name(self->id).text);
        saved = save_end(self, status, &unsaved);
        if (!saved)
            log_error(self->id, &unsaved);
    }
    count_end(self, status);
    for (role r = 0; r < ROLE_COUNT; r++)
        files_free(&self->order.uploads[r]);
    if (self->kept && saved) /* else its row still says unfinished, and the next start runs it */
        order_remove_kept(self->kept, self->id);
    self->status = status;
}

bool job_reopen(job *self, const char *id, qd_error *error) {
    stored_job stored;
    bool ok = stored_job_load(&stored, id, self->order.owner, error) &&
              (!stored.result || (self->outcome.blob = stored_job_open_result(&stored, id, error)));
    if (ok) {
        json_t *summary = json_loads(stored.summary, 0, NULL);
        problem_restore(json_object_get(summary, "error"), &self->error);
        self->outcome.compression_ratio =
            json_number_value(json_object_get(summary, "compression_ratio"));
        json_decref(summary);
        for (job_status known = 0; known < STATUS_COUNT; known++)
            self->status = is(stored.status, status_names[known]) ? known : self->status;
        if (self->status == CANCELLED)
            self->error = job_cancelled;
        snprintf(self->id, sizeof self->id, "%s", id);
        self->summary = stored.summary;
        self->outcome.tensors = stored.tensors;
        self->outcome.result = stored.result;
        stored = (stored_job){.status = stored.status};
    }
    stored_job_free(&stored);
    return ok;
}
