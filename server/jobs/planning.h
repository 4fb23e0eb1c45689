/* From a job whose files are open to its plan. */
#ifndef JOBS_PLANNING_H
#define JOBS_PLANNING_H

#include "jobs/inputs.h"
#include "jobs/text_work.h"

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
} planning;

/* planning_close() is due even after a failure. */
bool planning_open(planning *self, qd_error *error);
/* What running the plan takes, with the calibrations that it holds. */
qd_estimate planning_estimate(const planning *self);
void planning_close(planning *self);

#endif
