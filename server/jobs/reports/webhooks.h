/* Delivers the webhooks that the database holds, at least once each, on threads of its own. They
 * are signed as Standard Webhooks has it. */
#ifndef JOBS_REPORTS_WEBHOOKS_H
#define JOBS_REPORTS_WEBHOOKS_H

#include "base/common.h"

/* Of an attempt, as the log and the metrics name them. */
extern const char *const webhook_outcomes[3];

/* Reads the secret, or makes it. */
bool webhooks_start(qd_error *error);
/* Looks for one that is due. Call it when one is added, and every second. */
void webhooks_wake(void);
/* A delivery that this cuts short is made again after the next start. */
void webhooks_stop(void);

#endif
