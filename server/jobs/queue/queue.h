/* Where jobs go and are found. On one machine that is the scheduler. In a cluster it is the shared
 * queue, from which claims.c feeds each replica's scheduler. */
#ifndef JOBS_QUEUE_QUEUE_H
#define JOBS_QUEUE_QUEUE_H

#include "jobs/job.h"

/* `on_finish` is called, by any thread, after the status of a job that is held has become final. */
bool queue_start(void (*on_finish)(job *), qd_error *error);
/* Gives running jobs, and those that clients wait for, --drain-time. */
void queue_stop(void);

/* Neither blocks. Whether the server can do its work; and whether a job would be taken now. */
bool queue_is_ready(qd_error *error);
bool queue_has_room(const char *owner, qd_error *error);

/* Whether queue_submit() would wait for a disk or a database. */
bool queue_blocks(const job *self);
/* For an async job, this returns only once the job would survive a crash. */
bool queue_submit(job *self, qd_error *error);

/* All three give a job that is to be released. */
/* One that is more recent than its row, or NULL. It does not use the database. */
job *queue_peek(const char *id, const char *viewer);
/* The job, finished or not, to be waited for. */
job *queue_find(const char *id, const char *viewer, qd_error *error);
/* The same, in place of `fresh`, which has the same order. */
job *queue_rejoin(job *fresh, const char *id, qd_error *error);

bool queue_cancel(job *self, qd_error *error);
/* The last client that waited for it as its own has gone. This does not wait for a cluster. */
void queue_abandon(job *self);
/* In a cluster, those of all replicas; the second as of the latest quotas_read(). */
void queue_count(size_t *queued, size_t *at_work);
size_t queue_count_of(const char *owner);

#endif
