/* A job as its clients see it, while this process holds it. Once it is finished and released, only
 * its row is left. */
#ifndef JOBS_JOB_H
#define JOBS_JOB_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "jobs/order.h"

typedef enum job_status { QUEUED, RUNNING, SUCCEEDED, FAILED, CANCELLED, STATUS_COUNT } job_status;
extern const char *const status_names[STATUS_COUNT];

typedef enum job_kind {
    JOB_OWN,      /* this process runs it, and no other knows of it before it has ended */
    JOB_CLAIMED,  /* this process runs it, under a claim on the shared queue */
    JOB_MIRROR,   /* a copy of a row, which is kept in step with that; see mirrors.h */
    JOB_SNAPSHOT, /* a copy of a row as it was */
} job_kind;

/* Why a job should stop. A later reason overrules an earlier one. */
typedef enum job_stop { GO_ON, STOP_POSTPONED, STOP_SHUTDOWN, STOP_CANCELLED } job_stop;

/* What a successful run leaves. */
typedef struct outcome {
    char *totals;                    /* members for the job's JSON, with a comma before each */
    char *tensors;                   /* as in job_row */
    char *options;                   /* as shown, if its plan has taken other defaults; or NULL */
    char name[QD_RESULT_NAME_BYTES]; /* the plan's, or empty */
    double compression_ratio;
    spool *blob;    /* NULL after a dry run */
    json_t *result; /* as in stored_job */
    const char *format;
    json_t *destination; /* where its copy is, or NULL */
} outcome;

typedef struct job {
    char id[ID_LENGTH + 1];
    job_kind kind;
    order order;
    char *shown_options;
    uint64_t options_memory; /* that job_count_options() has counted */
    char idempotency[ID_LENGTH + 1], fingerprint[ID_LENGTH + 1]; /* as in job_row; or empty */
    moment created;
    bool small; /* its order is, and it is not known to take long */
    bool keeps_result;

    /* Only job_move() sets the status and `started`, and only the job_*stop() functions `stop`. */
    _Atomic job_status status;
    _Atomic job_stop stop;
    _Atomic moment started;

    /* The worker's alone until `status` says that the job has finished; constant from then on. */
    moment finished;
    qd_error error;
    outcome outcome;
    char *summary;

    _Atomic int references;
    _Atomic int clients; /* that wait for it as their own */
    struct job_run *run; /* see running.h; a copy has none */
    struct {
        TAILQ_ENTRY(job) link;
        bool is_stale; /* its row has changed */
    } mirror;
} job;

TAILQ_HEAD(job_list, job);

/* Takes the order, even when it fails. */
job *job_new(order *from, qd_error *error);
/* One without an order, to stand for a stored job that `viewer` sees. */
job *job_blank(const char *viewer, qd_error *error);
/* Makes a job that no other thread holds yet a copy of a row, of this kind. */
void job_become_copy(job *self, job_kind kind);
/* A job holds its options from its arrival on, and so outside --max-memory. Those of all jobs may
 * take a quarter as much again. */
bool job_count_options(job *self, qd_error *error);
job *job_hold(job *self);
/* Takes NULL. */
void job_release(job *self);
void outcome_free(outcome *self);

/* A claimed job's reply goes to its client by way of the blob store. */
static inline bool job_stores_result(const job *self) {
    return self->keeps_result || self->kind == JOB_CLAIMED;
}
static inline bool job_finished(const job *self) { return self->status > RUNNING; }
static inline bool job_is_copy(const job *self) { return self->kind >= JOB_MIRROR; }

/* A server that is stopping has unfinished jobs that it will not run. */
static inline bool job_may_change(const job *self) {
    return !job_finished(self) && self->kind != JOB_SNAPSHOT;
}

/* Every change of a job's status. A finished job stays as it is. Takes `summary`, the JSON that a
 * copy or a finished job shows from then on, which may be NULL. */
void job_move(job *self, job_status status, char *summary);
/* Any thread may ask, and no weaker reason replaces a stronger one. */
void job_ask_stop(job *self, job_stop reason);
/* Lets a job that was postponed go on, unless it has another reason to stop by now. */
void job_lift_stop(job *self);

/* The job's JSON without its tensors, as of now. The caller frees it. */
char *job_summary(const job *self);
/* The same, as it is with this status, of a job that is no copy. */
char *job_summary_as(const job *self, job_status status);
/* Joins the two parts of a job's JSON. `tensors` may be NULL. */
char *job_text(const char *summary, const char *tensors);

#endif
