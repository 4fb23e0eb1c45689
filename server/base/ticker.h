/* A thread that does one thing again and again: after each interval, and whenever it is woken. */
#ifndef BASE_TICKER_H
#define BASE_TICKER_H

#include <pthread.h>

#include "base/pool.h"

typedef struct ticker {
    /* `due` says that an interval has passed since it last did. */
    void (*run)(bool due);
    pthread_mutex_t lock;
    pthread_cond_t changed;
    moment interval, alarm;
    bool stopping;
    task task;
    pool *thread;
} ticker;

#define TICKER(work)                                                                               \
    {                                                                                              \
        (work), .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER,            \
                .alarm = INT64_MAX                                                                 \
    }

bool ticker_start(ticker *self, moment interval, qd_error *error);
/* Both may be called on one that never started. */
/* Makes it run by this time of steady_now(); for 0, at once. */
void ticker_wake(ticker *self, moment by);
void ticker_stop(ticker *self);

#endif
