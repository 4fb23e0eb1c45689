/* Computing for calibrations, on the workers' thread budget. */
#ifndef JOBS_WORK_BATCH_H
#define JOBS_WORK_BATCH_H

#include "database/calibrations.h"
#include "jobs/order.h"

/* Fills in a new calibration's id, and its settings from the order. */
bool batch_start(const order *self, stored_calibration *stored, qd_error *error);

/* Both return the JSON list of tensors, to be freed. */
/* Observes the order's input, if it has any, and stores the calibration with it. If the
 * Idempotency-Key `key`, which may be NULL, has come before, nothing is added, and `stored` becomes
 * the calibration that it went to. */
char *batch_add(order *self, stored_calibration *stored, const char *key, progress *watch,
                qd_error *error);
char *batch_fit(const order *self, const stored_calibration *stored, progress *watch,
                qd_error *error);

#endif
