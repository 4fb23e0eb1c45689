/* Where jobs run, and which job may have a place. The scheduler's lock guards all of it.
 *
 * There are --workers workers. A job that is many times shorter than all that are computing passes
 * them, on a place beyond the workers. A job that waits for the network has a place of a third
 * kind, and so holds no worker. Whatever computes has its memory set aside from --max-memory. */
#ifndef JOBS_SCHEDULER_PLACES_H
#define JOBS_SCHEDULER_PLACES_H

#include "jobs/scheduler/lines.h"

/* The jobs that have a place. */
extern struct job_list running;
size_t places_taken(void);

/* Takes the next job that can start out of its line, and gives it a place; or returns NULL. */
job *places_fill(void);
/* For a running job whose cost has become known. False if it has to wait for its turn. */
bool place_for_computing(job *self);
/* For one that has computed, if there is room. */
void place_for_transfer(job *self);
void place_leave(job *self);

/* An owner has few tickets, so that the disk does not fill with downloads that wait for a worker.
 */
bool ticket_take(job *self);
void ticket_return(job *self);

/* What a replica could start now, if it took a job from the shared queue. */
typedef struct vacancy {
    bool has_worker, may_pass, may_download;
    job_limits passing;  /* its memory and its suspects hold for a worker too */
    json_t *busy_owners; /* a list of those that may not download; the caller's to free */
} vacancy;
vacancy places_vacancy(void);

#endif
