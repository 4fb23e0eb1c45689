/* The unfinished jobs that this process runs, and the threads that run them. lines.h has the order
 * in which they start, and places.h how many may. */
#ifndef JOBS_SCHEDULER_SCHEDULER_H
#define JOBS_SCHEDULER_SCHEDULER_H

#include "jobs/scheduler/places.h"

/* `on_leave` is called, by any thread, after each job has finished or been given up for now. */
bool scheduler_start(void (*on_leave)(job *), qd_error *error);
/* Call it several times a second, for what changes with time alone. */
void scheduler_tick(void);
/* No more jobs are taken or begun. */
void scheduler_close(void);
/* After that: gives running jobs until the deadline, and stops the rest. Kept ones run again. */
void scheduler_stop(moment deadline);

bool scheduler_is_open(qd_error *error);
/* Whether --max-queue and the owner's quota allow one more than so many. */
bool scheduler_allows(const char *owner, size_t queued, size_t of_owner, qd_error *error);
/* Both, of the jobs here. */
bool scheduler_has_room(const char *owner, qd_error *error);
/* Whether a job would start at once, whatever it costs. */
bool scheduler_is_idle(void);

/* A job is accepted before its row is written, so that whoever sees the row can cancel the job.
 * Then it is either entered or withdrawn. */
bool scheduler_accept(job *self, bool needs_room, qd_error *error);
void scheduler_enter(job *self);
void scheduler_withdraw(job *self);

/* An unfinished job that `viewer` sees, to be released; or NULL. */
job *scheduler_find(const char *id, const char *viewer);
void scheduler_cancel(job *self);
void scheduler_count(size_t *queued, size_t *at_work);
size_t scheduler_queued_by(const char *owner);
vacancy scheduler_vacancy(void);

#endif
