/* A plan's figures as JSON. */
#ifndef JOBS_REPORT_H
#define JOBS_REPORT_H

#include "jobs/job.h"

/* Fills in the totals and the tensors of the job's outcome, with scales from its blob. */
bool report_plan(job *self, const qd_plan *plan, qd_error *error);

#endif
