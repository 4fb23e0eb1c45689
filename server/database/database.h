/* The job database: SQLite, or with --database PostgreSQL. Any thread may call any of this. A write
 * that fails with UNAVAILABLE may have taken effect. */
#ifndef DATABASE_DATABASE_H
#define DATABASE_DATABASE_H

#include "base/common.h"

/* Opens it, and brings its schema up to date. */
bool database_start(qd_error *error);
void database_stop(void);
/* Call it every second: it bounds what a crash takes of the LAZY writes, and gives some unused room
 * back to the disk. Returns whether there is more of that. */
bool database_maintain(void);
/* Whether rows of so many more bytes would fit, as far as this machine can tell. */
bool database_has_room(uint64_t bytes, qd_error *error);

typedef struct job_row {
    moment created; /* unique, and so the order of jobs */
    moment expires; /* 0 while it is unfinished */
    const char *id, *status;
    const char *summary; /* the job's JSON without its tensors */
    const char *tensors; /* a JSON list with a tensor on each line, or NULL */
    const char *request; /* what it takes to run an unfinished async job again, or NULL */
    const char *result;  /* JSON: where the result lies in its blob; or NULL */
    const char *owner;   /* see keys.h */
    int64_t crashes;     /* how often the process died while it ran */
    const char *idempotency, *fingerprint; /* hashes of its key and its request; or both NULL */
    moment cost;                           /* of one thread, by estimate; 0 if it is not known */
    int64_t memory;                        /* likewise, in bytes */
    int64_t bytes;                         /* written: what it stores, for its owner's usage */

    /* Only in a cluster; see shared_queue.h. */
    const char *claim; /* written: ours, or NULL for a new row */
    bool downloads;    /* written: it begins with the network */
    bool awaited;      /* written: it is wanted only while its client waits */
    bool unwanted;     /* read: it has been cancelled, or that client has gone */
} job_row;

/* The row's texts last only for the call, which must not use the database. */
typedef void (*row_visitor)(const job_row *row, void *context);

/* What a write survives: a crash; a power cut too; or, until the next flush, neither. */
typedef enum durability { UNSYNCED, DURABLE, LAZY } durability;
/* Adds or replaces. In a cluster, it fails with CONFLICT if another job has the `idempotency`, and
 * with LEASE_LOST if the `claim` no longer stands. */
bool database_put_job(const job_row *row, durability promise, qd_error *error);
/* Fails with NOT_FOUND if there is none that `viewer` sees. A NULL viewer sees all. */
bool database_get_job(const char *id, const char *viewer, row_visitor visit, void *context,
                      qd_error *error);
/* Shows the job with this `idempotency`, if there is one. */
bool database_find_job(const char *idempotency, row_visitor visit, void *context, qd_error *error);
bool database_delete_job(const char *id, qd_error *error);
/* Costs the same however large the row is. */
bool database_has_job(const char *id, bool *found, qd_error *error);

/* Oldest first. */
bool database_unfinished_jobs(row_visitor visit, void *context, qd_error *error);

/* These leave out `tensors`, and all from `owner` on. */
/* Newest first, from before `before`. `status` may be NULL. */
bool database_list_jobs(const char *viewer, const char *status, moment before, int limit,
                        row_visitor visit, void *context, qd_error *error);
/* Deletes some of the jobs that have expired, and shows each. */
bool database_expire_jobs(row_visitor visit, void *context, qd_error *error);

typedef struct usage {
    const char *owner;
    int64_t bytes;  /* of its jobs and calibrations */
    int64_t queued; /* only in a cluster */
} usage;
/* Shows that of `owner`, or for NULL of each, if it has ever had anything. */
bool database_usage(const char *owner, void (*visit)(const usage *, void *context), void *context,
                    qd_error *error);

/* A webhook that is yet to be delivered. It outlasts its job. */
typedef struct delivery {
    char job[ID_LENGTH + 1];
    char *url, *body;
    int64_t attempts; /* with the one that it is taken for */
} delivery;

/* Writes a finished job's row and its webhook, both or neither, durably. */
bool database_put_job_and_webhook(const job_row *row, const char *url, const char *body,
                                  qd_error *error);
/* Takes one that is due, and makes it due again after `lease`. `job` is empty if there is none. The
 * caller frees the texts. */
bool database_take_webhook(moment lease, delivery *taken, qd_error *error);
bool database_postpone_webhook(const char *job, moment delay, qd_error *error);
bool database_delete_webhook(const char *job, qd_error *error);

#endif
