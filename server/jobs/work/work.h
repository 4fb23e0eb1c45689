#ifndef JOBS_WORK_WORK_H
#define JOBS_WORK_WORK_H

#include "jobs/running.h"

/* Where a job asks the scheduler for what comes next. Each may answer by asking the job to stop. */
typedef struct work_gates {
    void (*before_large_download)(job *, job_cost guess);
    /* After a download, and again once the job has its plan. */
    void (*before_computing)(job *, job_cost cost);
    void (*before_copying)(job *); /* to its destination */
} work_gates;

/* What is done with a job: fetch, plan, run, report and deliver. Fills in its outcome. A kept job
 * waits for a lost backend for --network-timeout. */
bool work_on(job *self, qd_error *error);
/* Makes a job whose work was stopped ready to be worked on again. */
void work_undo(job *self, bool keeps_inputs);

#endif
