/* Where jobs go and are found: this process's queue; or, in a cluster, the shared one, from which
 * claims.c feeds each replica's own, and of whose jobs mirrors.c keeps copies. */
#ifndef JOBS_DISPATCH_H
#define JOBS_DISPATCH_H

#include "jobs/job.h"

/* `on_finish` is called, by any thread, after the status of a job that is held has become final. */
bool dispatch_start(void (*on_finish)(job *), qd_error *error);
/* Gives running jobs, and those that clients wait for, --drain-time. */
void dispatch_stop(void);

/* Neither blocks. Whether the server can do its work; and whether a job would be taken now. */
bool dispatch_is_ready(qd_error *error);
bool dispatch_has_room(qd_error *error);

/* Whether dispatch_submit() would go to the shared queue, and so block. */
bool dispatch_shares(const order *wanted);
/* For an async job, this returns only once the job would survive a crash. */
bool dispatch_submit(job *self, qd_error *error);

/* All three give a job that is to be released. */
/* One that is more recent than its row, or NULL. It does not use the database. */
job *dispatch_peek(const char *id, const char *viewer);
/* The job, finished or not, to be waited for. */
job *dispatch_find(const char *id, const char *viewer, qd_error *error);
/* The same, in place of `fresh`, which has the same order. */
job *dispatch_rejoin(job *fresh, const char *id, qd_error *error);

bool dispatch_cancel(job *self, qd_error *error);
/* The last client that waited for it as its own has gone. This does not wait for a cluster. */
void dispatch_abandon(job *self);
/* In a cluster, those of all replicas. */
void dispatch_count(size_t *queued, size_t *running);

#endif
