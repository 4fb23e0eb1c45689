/* An input that is an adapter alone names its base model, which is then read like any reference. */
#ifndef JOBS_WORK_BASE_MODEL_H
#define JOBS_WORK_BASE_MODEL_H

#include "jobs/order.h"

/* Sets `*url`, which the caller frees, if the open input is such an adapter, the job needs a whole
 * model, and that is not open yet. Otherwise to NULL. */
bool base_model_find(const order *self, char **url, qd_error *error);
bool base_model_open(order *self, const char *url, extent wanted, progress *watch, qd_error *error);

#endif
