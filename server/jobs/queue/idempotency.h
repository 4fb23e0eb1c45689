/* Idempotency-Key: a request that comes again gets the job that it got before. */
#ifndef JOBS_QUEUE_IDEMPOTENCY_H
#define JOBS_QUEUE_IDEMPOTENCY_H

#include "jobs/job.h"

/* Hashes the owner's key, and all that the request asks of `target`. It reads every upload. */
bool hash_request(const order *o, const char *key, const char *target,
                  char idempotency[ID_LENGTH + 1], char fingerprint[ID_LENGTH + 1],
                  qd_error *error);
/* Checks and queues `fresh` under this key; or, if the key has a job, returns that in its place.
 * Takes `fresh`. It reads every upload, and may wait for the disk. */
job *submit_once(job *fresh, const char *key, qd_error *error);

#endif
