/* Stored calibrations: their settings, and a record for each tensor. */
#ifndef DATABASE_CALIBRATIONS_H
#define DATABASE_CALIBRATIONS_H

#include "base/common.h"

typedef struct stored_calibration {
    char id[ID_LENGTH + 1], owner[ID_LENGTH + 1];
    char settings[128]; /* its options, as JSON */
    moment created;
    int64_t batches, bytes;
    moment ttl, expires; /* both 0 if it stays until it is deleted */
} stored_calibration;

/* Fails with NOT_FOUND if there is none that `viewer` sees. */
bool calibration_find(const char *id, const char *viewer, stored_calibration *found,
                      qd_error *error);
/* Newest first, from before `before`. The visitor must not use the database. */
bool calibration_list(const char *viewer, moment before, int limit,
                      void (*visit)(const stored_calibration *, void *context), void *context,
                      qd_error *error);

/* An empty calibration with its settings. */
qd_calibration *calibration_empty(const stored_calibration *stored, qd_error *error);
/* As `importance` it needs no histograms. Fails with QD_TOO_LARGE past --max-memory. */
qd_calibration *calibration_load(const stored_calibration *stored, bool with_histograms,
                                 qd_error *error);
/* Only the tensors that `batch` has. `bytes` is set to what they take as they are stored. */
qd_calibration *calibration_load_like(const stored_calibration *stored, const qd_calibration *batch,
                                      uint64_t *bytes, qd_error *error);
/* What it takes, in memory or stored. */
uint64_t calibration_bytes(const qd_calibration *calibration);

/* A request with an Idempotency-Key: hashes of that key and of the request, and where it went. */
typedef struct batch_mark {
    char idempotency[ID_LENGTH + 1], fingerprint[ID_LENGTH + 1], calibration[ID_LENGTH + 1];
} batch_mark;
/* Fills in the rest from `idempotency`. `calibration` stays empty if that key is new. */
bool calibration_find_mark(batch_mark *mark, qd_error *error);

/* Stores `next`, the records of `totals` and the mark, which may be NULL: all or nothing, and
 * durably. `last` is the calibration as it was read; for a new one it has no `created`. Fails with
 * CONFLICT if another has got in between, and with IN_DOUBT if the commit was not confirmed. */
bool calibration_save(const stored_calibration *last, const stored_calibration *next,
                      const qd_calibration *totals, const batch_mark *mark, qd_error *error);

bool calibration_delete(const char *id, const char *viewer, qd_error *error);
/* Removes a part of one whose time is up. `any` says whether there was one. */
bool calibrations_expire(bool *any, qd_error *error);

#endif
