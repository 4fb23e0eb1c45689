/* The --threads budget, which all computing shares. */
#ifndef JOBS_LIMITS_THREADS_H
#define JOBS_LIMITS_THREADS_H

#include <sys/queue.h>

#include "jobs/limits/memory.h"

/* The first two are as in qd_runner. */
typedef struct thread_user {
    bool (*advance)(void *context, uint64_t bytes);
    void *context;
    bool hurries; /* its work is so short that it takes one thread more, and waits for none */
    meter *meter; /* of the thread that joined */
    TAILQ_ENTRY(thread_user) link;
} thread_user;

/* A runner that draws on the budget: alone it gets every thread, among others its share, in turn.
 * `self` must outlive it. Each call needs its threads_leave(). */
qd_runner threads_join(thread_user *self);
void threads_leave(void);

#endif
