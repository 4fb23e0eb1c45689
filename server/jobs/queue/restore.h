/* From a row back to a job. */
#ifndef JOBS_QUEUE_RESTORE_H
#define JOBS_QUEUE_RESTORE_H

#include "blobs/results.h"
#include "jobs/running.h"

/* The unfinished job of a row that has a request; NULL for lack of memory. If that request cannot
 * be read, the job's `error` says why, and it is good only for being ended. It does not use the
 * database.
 */
job *job_restore(const job_row *row);
/* Gives a job the status and the outcome of a stored one, and takes those from it. */
void job_adopt(job *self, stored_job *stored);

#endif
