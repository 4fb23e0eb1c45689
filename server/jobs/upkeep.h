/* Keeping the stores in step with each other and with the clock. */
#ifndef JOBS_UPKEEP_H
#define JOBS_UPKEEP_H

#include "base/common.h"

/* At start: clears the data folder of what belongs to no job; and, unless leases see to them,
 * queues the async jobs that were unfinished. */
bool upkeep_recover(qd_error *error);
/* Removes some of the jobs whose time is up, and of the objects that belong to no job. Returns
 * whether there may be more. */
bool upkeep_step(void);

#endif
