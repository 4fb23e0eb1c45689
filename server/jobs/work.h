#ifndef JOBS_WORK_H
#define JOBS_WORK_H

#include "jobs/job.h"

/* What a worker does with a job: fetch, plan, run, report and deliver. Fills in its outcome. A kept
 * job waits for a lost engine for --network-timeout. */
bool work_on(job *self, qd_error *error);
/* Makes a job whose work was stopped ready to be worked on again. */
void work_undo(job *self);

#endif
