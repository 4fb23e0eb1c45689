#include "base/health.h"

#include <stdatomic.h>

#include "base/config.h"
#include "base/log.h"

static const char *const names[] = {"job database", "blob store"};
static _Atomic bool lost[BACKEND_COUNT];

void health_report(backend which, const qd_error *fault) {
    if (atomic_exchange(&lost[which], fault != NULL) != (fault != NULL))
        log_event(fault ? "unavailable" : "available",
                  json_pack("{ss so*}", "engine", names[which], "detail",
                            fault ? text_json(fault->detail) : NULL));
}

bool health_of(backend which, qd_error *error) {
    return !lost[which] ||
           qd_fail(error, UNAVAILABLE, "the %s cannot be reached; try again shortly", names[which]);
}

bool health_of_all(qd_error *error) {
    return health_of(DATABASE, error) && health_of(BLOB_STORE, error);
}

moment probe_time(void) { return config.network_timeout / 3; }

bool await_backend(bool (*probe)(qd_error *), qd_error *error) {
    for (moment end = steady_now() + config.network_timeout; !probe(error);
         pause_for(200 * MILLISECOND))
        if (!qd_error_is(error, UNAVAILABLE) || steady_now() > end)
            return false;
    return true;
}
