/* Requests that wait for a job, as suspended connections. */
#ifndef HTTP_WAITING_H
#define HTTP_WAITING_H

#include "http/exchange/request.h"

bool waiting_start(qd_error *error);
/* Wakes all, and lets none wait from then on. */
void waiting_stop(void);

/* The request's own job, which is cancelled once all such clients have gone away. */
#define AS_OWNER 0

/* Suspends the request until its job ends, the deadline of steady_now() passes or the server stops.
 * False if there is nothing to wait for. */
bool waiting_add(request *self, moment deadline);
/* The same in a handler: `then` makes the reply, and must not block. */
step wait_for_job(request *self, moment deadline, handler then);

void waiting_notify(job *finished);

#endif
