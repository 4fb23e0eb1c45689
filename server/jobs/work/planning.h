/* From a job whose files are open to its plan. */
#ifndef JOBS_WORK_PLANNING_H
#define JOBS_WORK_PLANNING_H

#include "jobs/limits/memory.h"
#include "jobs/work/inputs.h"
#include "jobs/work/text_work.h"

/* It starts with only its first three members set, and must stay where it is. */
typedef struct planning {
    job *job;
    qd_runner runner;
    admission admission;
    inputs input, samples, quantized, adapter;
    qd_checkpoint *merged; /* the input with the adapter, if there is one */
    text_work text;
    qd_calibration *calibrations[FILE_KINDS];
    qd_plan *plan;
    meter_reading taken; /* by opening and planning, until the model is first run */
} planning;

/* Works under this thread's meter, and `taken` says if that is why it failed. planning_close() is
 * due either way. */
bool planning_open(planning *self, qd_error *error);
/* What the whole job takes, from opening its files to its report. */
qd_estimate planning_estimate(const planning *self);
/* The memory of that without the run. */
uint64_t planning_dry_memory(const planning *self);
/* Room for the result: in memory if the estimate has counted it there. */
spool *planning_result(const planning *self, qd_error *error);
void planning_close(planning *self);

#endif
