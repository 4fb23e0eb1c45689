/* The bounded queue of unfinished jobs, and the workers that empty it. */
#ifndef JOBS_QUEUE_H
#define JOBS_QUEUE_H

#include "jobs/job.h"

/* `on_finish` is called, by any thread, after each job's status has become final. */
bool queue_start(void (*on_finish)(job *), qd_error *error);
/* Gives running jobs --drain-time, and stops the rest. Async ones run again at the next start. */
void queue_stop(void);

/* Whether a job would be taken now. */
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
