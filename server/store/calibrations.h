/* Stored calibrations: their settings, and a record for each tensor. They do not expire. */
#ifndef STORE_CALIBRATIONS_H
#define STORE_CALIBRATIONS_H

#include "base/common.h"

typedef struct stored_calibration {
    char id[ID_LENGTH + 1], owner[ID_LENGTH + 1];
    char settings[128]; /* its options, as JSON */
    moment created;
    int64_t batches;
} stored_calibration;

/* Fails with NOT_FOUND if there is none that `viewer` sees. */
bool calibration_find(const char *id, const char *viewer, stored_calibration *found,
                      qd_error *error);
/* An empty calibration with its settings. */
qd_calibration *calibration_empty(const stored_calibration *stored, qd_error *error);
qd_calibration *calibration_load(const stored_calibration *stored, qd_error *error);

/* Adds a batch, whole or not at all, and durably; one that is not yet `created` is made with it.
 * `batch` may be NULL. Returns the totals of the batch's tensors. */
qd_calibration *calibration_add(stored_calibration *stored, const qd_calibration *batch,
                                qd_error *error);
bool calibration_delete(const char *id, const char *viewer, qd_error *error);

#endif
