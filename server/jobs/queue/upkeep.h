/* Keeping the stores in step with each other and with the clock. */
#ifndef JOBS_QUEUE_UPKEEP_H
#define JOBS_QUEUE_UPKEEP_H

#include "base/common.h"

/* Whether a blob of this name is still needed. In doubt, it is. */
bool belongs_to_a_job(const char *name);
/* Removes some of the jobs and calibrations whose time is up, and of the objects that belong to no
 * job. Returns whether there may be more. */
bool upkeep_step(void);

#endif
