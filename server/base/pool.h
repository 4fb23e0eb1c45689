/* A fixed set of threads that run errands in the order given. */
#ifndef BASE_POOL_H
#define BASE_POOL_H

#include "base/common.h"

/* The caller's memory, which must last until `run` is called. */
typedef struct errand {
    void (*run)(void *context);
    void *context;
    struct errand *next;
} errand;

typedef struct pool pool;

pool *pool_start(size_t threads, qd_error *error);
void pool_submit(pool *self, errand *work);
/* Finishes what was submitted first. Takes NULL. */
void pool_stop(pool *self);

#endif
