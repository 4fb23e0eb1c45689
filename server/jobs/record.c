#include "jobs/record.h"

#include "base/config.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/problem.h"
#include "jobs/webhooks.h"
#include "store/results.h"

#define RETRY_DELAY (200 * MILLISECOND)

static _Atomic bool impatient;

/* In a cluster, a row that is unfinished needs a lease, which only the shared queue gives. */
bool job_has_early_row(const job *self) {
    return self->kept || (!config.database &&
                          (!self->small || *self->idempotency || order_webhook(&self->order)));
}

/* A waiting job gives up its key if it was cut short or met a fault of the moment, as it does in a
 * crash: to send the request again is then to try again. */
static bool holds_key(const job *self, job_status status) {
    bool passing = status == CANCELLED || (status == FAILED && problem_status(&self->error) >= 500);
    return *self->idempotency && (order_flag(&self->order, "async") || !passing);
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
                     .fingerprint = keyed ? self->fingerprint : NULL,
                     .claim = *self->claim ? self->claim : NULL,
                     .small = self->small,
                     .awaited = !order_flag(&self->order, "async")};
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

/* A row that may have been written needs its uploads. If it was not, they are swept. */
bool job_store(job *self, qd_error *error) {
    if (!(self->kept = order_keep(&self->order, self->id, error)))
        return false;
    if (job_save(self, error))
        return true;
    if (!qd_error_is(error, UNAVAILABLE))
        order_remove_kept(self->kept, self->id);
    return false;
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
    self->status = QUEUED;
    self->started = 0;
    if (!job_has_early_row(self))
        return;
    do
        saved = job_save(self, &error);
    while (!saved && tries_again(at_work, &error));
    if (!saved)
        log_unsaved(self, &error);
}

void job_count_crash(job *self) {
    qd_error fault;
    if ((uint64_t)++self->crashes < config.max_attempts) {
        job_put_back(self);
        return;
    }
    qd_fail(&fault, CRASHED,
            "the server died %" PRId64 " times while it ran this job, which is its "
            "--max-attempts; it may lack the memory for it",
            self->crashes);
    job_conclude(self, &fault);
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
        return !disk_has_room(bytes, error) || database_put_job(row, LAZY, error) ||
               qd_error_is(error, UNAVAILABLE);
    if (row->tensors && !config.database && !disk_has_room(url ? 2 * bytes : bytes, error))
        return false;
    return url ? put_with_webhook(row, url, error)
               : database_put_job(row, self->kept || row->result ? DURABLE : UNSYNCED, error);
}

static bool save_end(job *self, job_status status, qd_error *error) {
    bool has_blob = self->outcome.result && job_stores_result(self);
    char *result = has_blob ? json_dumps(self->outcome.result, JSON_COMPACT) : NULL;
    free(self->summary);
    self->summary = job_summary_as(self, status);
    job_row row = row_of(self, status, self->summary);
    row.expires = self->finished + config.result_ttl;
    row.tensors = self->outcome.tensors;
    row.result = result;
    bool ok = allocated(self->summary, error) && (!has_blob || allocated(result, error)),
         again = ok;
    while (again) {
        ok = put_end(self, &row, error);
        self->doubted |= !ok && status == SUCCEEDED && qd_error_is(error, UNAVAILABLE);
        again = !ok && tries_again(*self->claim && self->started, error);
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

static void discard_outcome(job *self) {
    if (self->outcome.blob && job_stores_result(self) && !self->doubted)
        blob_remove(result_blob_name(self->id, self->outcome.result).text);
    outcome_free(&self->outcome);
}

/* An end that may have been recorded is neither taken back nor replaced. If it was not, the lease
 * runs out and the job runs again. */
void job_conclude(job *self, const qd_error *error) {
    job_status status = SUCCEEDED;
    qd_error unsaved;
    self->finished = now();
    bool saved = !error && save_end(self, status, &unsaved);
    self->doubted = self->doubted && !saved && !qd_error_is(&unsaved, LEASE_LOST);
    if (!saved && !(self->doubted && *self->claim)) {
        self->error = error ? *error : unsaved;
        status = qd_error_is(&self->error, QD_CANCELLED) ? CANCELLED : FAILED;
        discard_outcome(self);
        saved = save_end(self, status, &unsaved);
    }
    if (!saved)
        log_unsaved(self, &unsaved);
    if (saved || !*self->claim)
        count_end(self, status);
    for (role r = 0; r < ROLE_COUNT; r++)
        files_free(&self->order.uploads[r]);
    if (self->kept && saved) /* else its row still says unfinished, and it runs again */
        order_remove_kept(self->kept, self->id);
    self->status = status;
}
