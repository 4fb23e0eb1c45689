/* In a cluster, a request that waits holds a mirror: a job of its own that a thread keeps in step
 * with the row, wherever the work is done. A mirror that loses its row, or the database for a whole
 * lease, fails with that error and has no summary. */
#ifndef JOBS_QUEUE_MIRRORS_H
#define JOBS_QUEUE_MIRRORS_H

#include "blobs/results.h"
#include "jobs/job.h"

bool mirrors_start(void (*on_finish)(job *), qd_error *error);
/* Waits up to the deadline for jobs that have clients, and then gives those up. */
void mirrors_stop(moment deadline);

/* From now until it ends, or nobody else holds it. `stored` is its row; or NULL for a job that this
 * process has just queued. */
void mirrors_add(job *self, stored_job *stored);
/* Its client has gone. That cancels the job; but one with a key may have clients elsewhere, and so
 * is cancelled only when none has wanted it for a lease. */
void mirrors_abandon(job *self);

void mirrors_hear_ended(const char *id);

#endif
