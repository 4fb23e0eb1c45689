#ifndef BASE_CPUS_H
#define BASE_CPUS_H

#include <stdint.h>

/* How many CPUs the process may keep busy: its affinity, capped by its cgroups' quotas. */
uint64_t usable_cpus(void);

#endif
