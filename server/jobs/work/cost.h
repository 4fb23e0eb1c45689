/* What a job will take, before any worker has it. Its worker finds out again, and for certain. */
#ifndef JOBS_WORK_COST_H
#define JOBS_WORK_COST_H

#include "jobs/work/planning.h"

job_cost cost_of_estimate(qd_estimate estimate);
/* A dry run with text fails as its job would, if that could never fit. */
job_cost cost_of_dry_run(const planning *planned);
/* From the size of its inputs alone. */
job_cost cost_guess(const job *self);
job_cost cost_of_bytes(const job *self, uint64_t bytes);
/* Whether a plan would take about as long to make as the job to run. It does not block. */
bool cost_is_plain(const job *self);
/* By planning the job, whose files must be open. If that is slow or fails, it guesses. */
job_cost cost_by_planning(job *self);
/* The same for a new job: it opens the references of this machine, and closes them again. Those
 * may lead to others, and so show that the job `downloads`, or is not `small`. */
job_cost cost_of_new(job *self);

/* Fails with QD_TOO_LARGE if it could never run. */
bool cost_fits(const job *self, job_cost cost, qd_error *error);

#endif
