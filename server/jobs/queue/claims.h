/* The jobs that this replica has taken from the shared queue. It takes one only when it has a
 * place for it. Every replica also takes over the jobs of those that have fallen silent. */
#ifndef JOBS_QUEUE_CLAIMS_H
#define JOBS_QUEUE_CLAIMS_H

#include "jobs/running.h"

bool claims_start(qd_error *error);
/* It takes no more, and goes on renewing the rest. */
void claims_stop(void);

/* Renews the leases, writes the progress, and stops the jobs that are cancelled or lost. */
void claims_renew(void);
/* The job has left this process's queue. */
void claims_release(job *self);

/* Ends a job that is queued; the holder of a running one is told to. */
bool claims_cancel(const char *id, qd_error *error);

void claims_hear_queued(const char *id);
void claims_hear_cancelled(const char *id);

#endif
