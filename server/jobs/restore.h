/* From a row back to a job. */
#ifndef JOBS_RESTORE_H
#define JOBS_RESTORE_H

#include "jobs/job.h"
#include "store/results.h"

/* The unfinished job of a row that has a request. It does not use the database. */
job *job_restore(const job_row *row, qd_error *error);
/* The same without its options, and so good only for being ended. */
job *job_restore_bare(const job_row *row, qd_error *error);
/* Gives a job the status and the outcome of a stored one, and takes those from it. */
void job_adopt(job *self, stored_job *stored);

#endif
