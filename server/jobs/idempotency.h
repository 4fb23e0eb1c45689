/* Idempotency-Key: a request that comes again gets the job that it got before. */
#ifndef JOBS_IDEMPOTENCY_H
#define JOBS_IDEMPOTENCY_H

#include "jobs/job.h"

/* Checks and queues `fresh` under this key; or, if the key has a job, returns that in its place.
 * Takes `fresh`. It reads every upload, and may wait for the disk. */
job *submit_once(job *fresh, const char *key, qd_error *error);

#endif
