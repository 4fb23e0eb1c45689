/* What is recorded of a job: its row, its line in the log, and its counts. */
#ifndef JOBS_RECORD_H
#define JOBS_RECORD_H

#include "jobs/job.h"

/* A small waiting job is over before anyone could ask for it, so it gets its row only at its end.
 */
bool job_has_early_row(const job *self);
/* Writes the row of an unfinished job. */
bool job_save(const job *self, qd_error *error);
/* Records the end, in the database and then in `status`. A NULL error means success. */
void job_conclude(job *self, const qd_error *error);
/* Makes a new job into the finished one that the stores hold as `id`. */
bool job_reopen(job *self, const char *id, qd_error *error);

#endif
