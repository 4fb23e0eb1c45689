/* An observer as a calibration holds and stores it, in as many bytes as it has seen values.
 *
 * Format 2 has the header and the arrays of observer.h up to the bins. The bins follow as LEB128
 * numbers: 2n stands for one bin with a count of n, and 2n + 1 for n empty bins. Empty bins at the
 * end are left out. Format 1 was the whole observer as it lies in memory. */
#ifndef QD_CALIBRATE_PACKING_H
#define QD_CALIBRATE_PACKING_H

#include "calibrate/observer.h"

/* A packed observer has no `bins`, and its `block` of `bytes` is the stored form. */
bool qd_observer_pack(const qd_observer *whole, qd_observer *packed, qd_error *error);
bool qd_observer_unpack(const qd_observer *packed, qd_observer *whole, qd_error *error);

/* Reads either format. Unless it `keeps_histogram`, the result has none. */
bool qd_observer_restore(qd_observer *packed, const void *data, size_t bytes, bool keeps_histogram,
                         qd_error *error);

#endif
