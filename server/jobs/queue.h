/* This process's bounded queue of unfinished jobs, and the workers that empty it. */
#ifndef JOBS_QUEUE_H
#define JOBS_QUEUE_H

#include "jobs/job.h"

/* A small job may compute for this long: by its worker's CPU clock, so that a busy machine makes no
 * job large. */
#define SMALL_TIME SECOND

/* `on_leave` is called, by any thread, after each job has finished or been given up for now. */
bool queue_start(void (*on_leave)(job *), qd_error *error);
/* No more jobs are taken or begun. */
void queue_close(void);
/* After that: gives running jobs until the deadline, and stops the rest. Kept ones run again. */
void queue_stop(moment deadline);

bool queue_is_open(qd_error *error);
/* Whether --max-queue allows one more than so many. */
bool queue_allows(size_t queued, qd_error *error);
/* Both, of this queue. */
bool queue_has_room(qd_error *error);
/* For an async job, this returns only once the job would survive a crash. */
bool queue_submit(job *self, qd_error *error);
/* A job whose row is already there, whatever the queue's length. */
bool queue_resume(job *self, qd_error *error);

/* An unfinished job that `viewer` sees, to be released; or NULL. */
job *queue_find(const char *id, const char *viewer);
void queue_count(size_t *queued, size_t *at_work);
void queue_cancel(job *self);
/* Call it often. A job that keeps the worker for small jobs busy while others wait, as a zip that
 * expands a thousandfold does, is stopped, and begins again as a large one. */
void queue_judge(void);

#endif
