#ifndef JOBS_WORK_H
#define JOBS_WORK_H

#include "jobs/job.h"

/* What a worker does with a job: open, plan, run, report and keep. Fills in the job's outcome. */
bool work_on(job *self, qd_error *error);

#endif
