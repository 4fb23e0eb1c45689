/* A fixed set of threads that run tasks in the order given, but with their owners taking turns. */
#ifndef BASE_POOL_H
#define BASE_POOL_H

#include "base/common.h"

/* The caller's memory, which must last until `run` is called. */
typedef struct task {
    void (*run)(void *context);
    void *context;
    /* Optional, and only compared. In a pool of several threads, no owner gets all of them. */
    const void *owner;
    struct task *next;
} task;

typedef struct pool pool;

pool *pool_start(size_t threads, qd_error *error);
void pool_submit(pool *self, task *work);
/* If no thread is idle, the task gets one that is made for it alone. It must have no owner. */
void pool_submit_now(pool *self, task *work);
/* Finishes what was submitted first. Takes NULL. */
void pool_stop(pool *self);

#endif
