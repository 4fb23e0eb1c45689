/* What is recorded of a job: its row, its line in the log, and its counts. */
#ifndef JOBS_REPORTS_RECORD_H
#define JOBS_REPORTS_RECORD_H

#include "jobs/running.h"

/* Keeps a new job's uploads and writes its row, so that it can be run by any process. */
bool job_store(job *self, qd_error *error);
/* Writes the row of an unfinished job. */
bool job_save(const job *self, qd_error *error);
/* Records that a job that ran is queued again. That gives up any claim on it. */
void job_put_back(job *self);
/* Its process died while it ran: puts it back, or ends it if that was its last attempt. */
void job_count_crash(job *self);
/* Records the end, in the database and then in `status`. A NULL error means success. */
void job_conclude(job *self, const qd_error *error);
/* The worker of a claimed job waits for a lost database to record either; until this is called. */
void records_stop_waiting(void);

#endif
