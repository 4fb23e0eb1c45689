/* Keeping the stores in step with each other and with the clock. */
#ifndef JOBS_UPKEEP_H
#define JOBS_UPKEEP_H

#include "base/common.h"

/* At start: queues the async jobs that were unfinished, and removes what belongs to no job. */
bool upkeep_recover(qd_error *error);
/* Removes the jobs whose time is up. */
void upkeep_expire(void);

#endif
