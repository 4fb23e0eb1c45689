/* What it takes to queue and run a job. A copy of a row has none of this. */
#ifndef JOBS_RUNNING_H
#define JOBS_RUNNING_H

#include "base/pool.h"
#include "jobs/job.h"

/* What it takes to run a job, by estimate. */
typedef struct job_cost {
    moment time; /* of one thread; 0 while its files are yet to be downloaded */
    uint64_t memory;
    bool is_partial; /* planning ran out of memory, so the job may take more */
} job_cost;

/* A job of at most this cost never waits for a turn at the compute threads. */
#define SHORT_TIME (20 * MILLISECOND)

typedef enum job_place { NOWHERE, IN_LINE, IN_TRANSFER, ON_WORKER, PASSING } job_place;

/* The scheduler's part of a job, under the scheduler's lock. */
typedef struct job_turn {
    struct line *line;
    job_place place;
    int list;        /* of its line, while it is in that */
    moment since;    /* when it got its place, by steady_now() */
    uint64_t memory; /* that is set aside for it */
    bool has_ticket; /* it may download much, and wait with what it has downloaded */
    bool borrowed;   /* it was claimed although no worker was free */
    task task;
} job_turn;

/* Where a job that runs a model has got to. */
typedef struct job_phase {
    const char *_Atomic name; /* as in qd_phase; NULL before the first */
    _Atomic size_t layer, layers;
    _Atomic int64_t seconds_left; /* 0 while it cannot be told */
} job_phase;

typedef struct job_progress {
    _Atomic uint64_t done_bytes, total_bytes;
    const char *_Atomic transfer; /* "download" or "upload" while the bytes are those of one */
    job_phase phase;
} job_progress;

typedef struct job_run {
    /* What its row holds, so that another process could run it. */
    char *kept; /* the order_keep() text of a job that is async, or in the shared queue */
    char claim[ID_LENGTH + 1]; /* of a JOB_CLAIMED */
    bool has_early_row;        /* and not only one at its end */
    bool downloads;            /* as its order does */
    job_cost cost;
    _Atomic int64_t crashes;

    job_turn turn;
    const struct work_gates *gates; /* NULL where there is no scheduler */
    TAILQ_ENTRY(job) link;          /* the scheduler's */
    TAILQ_ENTRY(job) among_claims;

    /* The worker's. Any thread may read the progress. */
    job_progress progress;
    bool becomes_file; /* a command will sync its result, and rename it */
    bool has_inputs;   /* they are open */
    uint64_t reserved; /* of its owner's quota, for its result */
    bool blamed;       /* a backend kept failing it, and nothing else */
    bool doubted;      /* a record of its success may have been written */
} job_run;

static inline bool job_is_command(const job *self) {
    return !self->run->gates && !*self->order.request_id;
}

static inline bool job_is_short(const job *self) {
    return self->run->cost.time && self->run->cost.time <= SHORT_TIME;
}

#endif
