/* The log: a line of JSON on standard error for each event. A thread of its own writes it, and
 * lines are dropped rather than let a reader that has stalled hold up a request. */
#ifndef BASE_LOG_H
#define BASE_LOG_H

#include "base/common.h"

bool log_start(qd_error *error);
/* Writes what is left, if the reader takes it within two seconds. */
void log_stop(void);

/* Takes `fields`, an object or NULL. */
void log_event(const char *event, json_t *fields);
/* Cheaper, for lines that every request has: `members` prints JSON, with a comma before each. */
void log_members(const char *event, const char *members, ...) __attribute__((format(printf, 2, 3)));
/* A duration in one of those, without the cost of printing a double. */
#define SECONDS_FORMAT "%" PRId64 ".%06" PRId64
#define AS_SECONDS(duration) MAX(duration, 0) / SECOND, MAX(duration, 0) % SECOND
/* A fault that no client will be told of. `job` may be NULL. */
void log_error(const char *job, const qd_error *error);

#endif
