/* From a job whose files are open to its plan. */
#ifndef JOBS_WORK_PLANNING_H
#define JOBS_WORK_PLANNING_H

#include "jobs/limits/memory.h"
#include "jobs/work/judged.h"
#include "jobs/work/text_work.h"

/* It starts with only its first three members set, and must stay where it is. */
typedef struct planning {
    job *job;
    qd_runner runner;
    bool will_run; /* and is not only made for its cost, or for a dry run */
    inputs input, samples, adapter;
    judged quantized;
    qd_checkpoint *merged; /* the input with the adapter, if there is one */
    text_work text;
    qd_file importance;
    qd_calibration *calibrations[FILE_KINDS];
    qd_plan *plan;
    meter_reading taken; /* by opening, planning and preparing, until the model is first run */

    /* From planning_assess(). */
    qd_estimate whole;   /* from opening the files to the report */
    uint64_t dry_memory; /* the memory of that without the run */
    bool holds_result;   /* in memory, which `whole` then counts */
} planning;

/* These two work under this thread's meter, and `taken` says if that is why one failed.
 * planning_close() is due either way. The first makes the plan, and runs none of its stages. */
bool planning_open(planning *self, qd_error *error);
/* Prepares the plan as far as it can be without running the model. */
bool planning_prepare(planning *self, qd_error *error);
/* Works out what the job takes, as far as its plan knows by now. */
void planning_assess(planning *self);
/* Leaves it as it started. */
void planning_close(planning *self);

#endif
