/* The --threads budget, which all computing shares. */
#ifndef JOBS_THREADS_H
#define JOBS_THREADS_H

#include <sys/queue.h>

#include "base/common.h"

/* The first two are as in qd_runner. */
typedef struct sharer {
    bool (*advance)(void *context, uint64_t bytes);
    void *context;
    TAILQ_ENTRY(sharer) link;
} sharer;

/* A runner that draws on the budget: alone it gets every thread, among others its share, in turn.
 * `self` must outlive it. Each call needs its threads_leave(). */
qd_runner threads_join(sharer *self);
void threads_leave(void);

#endif
