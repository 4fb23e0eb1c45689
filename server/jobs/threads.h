/* The --threads budget, which all computing shares. */
#ifndef JOBS_THREADS_H
#define JOBS_THREADS_H

#include "base/common.h"

/* A runner that draws on the budget: alone it gets every thread, among others its share, in turn.
 * Each call needs its threads_leave(). */
qd_runner threads_join(bool (*advance)(void *context, uint64_t bytes), void *context);
void threads_leave(void);

#endif
