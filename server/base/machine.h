/* What this process may use of the machine, within the limits of its control groups. */
#ifndef BASE_MACHINE_H
#define BASE_MACHINE_H

#include <stdint.h>

uint64_t usable_cpus(void);
uint64_t usable_memory(void);
uint64_t resident_memory(void);
/* The bytes that a new file in this folder could have. */
uint64_t free_disk(const char *folder);

#endif
