/* What a job will take, for the scheduler.
 *
 * A worker plans its job once, and runs that plan. A job that has to wait also needs a cost before
 * then, and gets it from a plan that is given up at once: to keep that would hold memory and files
 * for every job in the queue, and another replica may get the job. */
#ifndef JOBS_WORK_COST_H
#define JOBS_WORK_COST_H

#include "jobs/work/planning.h"

/* Of a plan that is open. A dry run with text fails as its job would, if that could never fit. */
job_cost cost_of_plan(planning *planned);
/* From the size of its inputs alone. */
job_cost cost_guess(const job *self);
job_cost cost_of_bytes(const job *self, uint64_t bytes);
/* Whether a plan would take about as long to make as the job to run. It does not block. */
bool cost_is_plain(const job *self);
/* Opens the planning on this thread alone, and leaves it open. If that is slow or fails, it closes
 * it again, and guesses. The job's files must be open. */
job_cost cost_by_planning(planning *planned);
/* The same, with a plan that is not kept. */
job_cost cost_of_job(job *self);
/* And for a new job: it opens the references of this machine, and closes them again. Those
 * may lead to others, and so show that the job `downloads`, or is not `small`. */
job_cost cost_of_new(job *self);

/* Fails with QD_TOO_LARGE if it could never run. */
bool cost_fits(const job *self, job_cost cost, qd_error *error);

#endif
