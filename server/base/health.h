/* Whether the backends that other machines run for us can be reached. Each has a thread that probes
 * it. While one is lost, whatever needs it fails at once and does not wait for a timeout. */
#ifndef BASE_HEALTH_H
#define BASE_HEALTH_H

#include "base/common.h"

typedef enum backend { DATABASE, BLOB_STORE, BACKEND_COUNT } backend;

/* A NULL `fault` means that it answers. Changes are logged, with the cause. */
void health_report(backend which, const qd_error *fault);
/* These fail with UNAVAILABLE, and name no host: anyone may ask /readyz. */
bool health_of(backend which, qd_error *error);
bool health_of_all(qd_error *error);

/* How long a probe may take. */
moment probe_time(void);
/* At start: repeats `probe` while it fails with UNAVAILABLE, for up to --network-timeout. */
bool await_backend(bool (*probe)(qd_error *), qd_error *error);

#endif
