/* A job while this process holds it. Once it is finished and released, only its row is left. */
#ifndef JOBS_JOB_H
#define JOBS_JOB_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "jobs/order.h"

typedef enum job_status { QUEUED, RUNNING, SUCCEEDED, FAILED, CANCELLED, STATUS_COUNT } job_status;
extern const char *const status_names[STATUS_COUNT];

/* Why a job should stop. */
typedef enum job_stop { GO_ON, STOP_CANCELLED, STOP_SHUTDOWN, STOP_OUTGROWN } job_stop;

/* What a successful run leaves. */
typedef struct outcome {
    char *totals;  /* members for the job's JSON, with a comma before each */
    char *tensors; /* as in job_row */
    double compression_ratio;
    spool *blob;    /* NULL after a dry run */
    json_t *result; /* as in stored_job */
    const char *format;
    json_t *destination; /* where its copy is, or NULL */
} outcome;

/* Where a job that runs a model has got to. */
typedef struct job_phase {
    const char *_Atomic name; /* as in qd_phase; NULL before the first */
    _Atomic size_t layer, layers;
    _Atomic int64_t seconds_left; /* 0 while it cannot be told */
} job_phase;

typedef struct job {
    char id[ID_LENGTH + 1];
    order order;
    char *shown_options;
    char *kept; /* the order_keep() text of a job that is async, or in the shared queue */
    _Atomic bool small;
    bool keeps_result;
    moment created;
    _Atomic int64_t crashes;
    char idempotency[ID_LENGTH + 1], fingerprint[ID_LENGTH + 1]; /* as in job_row; or empty */
    _Atomic int clients;                                         /* that wait for it as their own */

    char claim[ID_LENGTH + 1]; /* under which it was taken from the shared queue; or empty */
    bool stands_in;            /* for a row, whose summary it has; no worker knows it */
    bool mirror;               /* and is kept in step with that; see mirrors.h */

    _Atomic job_status status;
    _Atomic job_stop stop;
    _Atomic moment started;
    _Atomic uint64_t done_bytes, total_bytes;
    const char *_Atomic transfer; /* "download" or "upload" while the bytes are those of one */
    job_phase phase;

    /* The worker's alone until `status` says that the job has finished; constant from then on. */
    moment finished;
    bool blamed;  /* an engine kept failing it, and nothing else */
    bool doubted; /* a record of its success may have been written */
    qd_error error;
    outcome outcome;
    char *summary;

    _Atomic int references;
    TAILQ_ENTRY(job) link; /* the queue's, or the mirrors' */
    bool in_lane, stale;
} job;

/* Takes the order, even when it fails. */
job *job_new(order *from, qd_error *error);
/* One without an order, to stand for a stored job that `viewer` sees. */
job *job_blank(const char *viewer, qd_error *error);
job *job_hold(job *self);
/* Takes NULL. */
void job_release(job *self);
void outcome_free(outcome *self);

/* A claimed job's reply goes to its client by way of the blob store. */
static inline bool job_stores_result(const job *self) { return self->keeps_result || *self->claim; }
static inline bool job_finished(const job *self) { return self->status > RUNNING; }

/* A server that is stopping has unfinished jobs that it will not run. */
static inline bool job_may_change(const job *self) {
    return !job_finished(self) && (self->mirror || !self->stands_in);
}

/* The job's JSON without its tensors, as of now. The caller frees it. */
char *job_summary(const job *self);
/* The same, as it is with this status. */
char *job_summary_as(const job *self, job_status status);
/* Sets both at once, while others may be reading them. Takes `summary`, which may be NULL. */
void job_show(job *self, job_status status, char *summary);
/* Joins the two parts of a job's JSON. `tensors` may be NULL. */
char *job_text(const char *summary, const char *tensors);

#endif
