#include "base/ticker.h"

static void tick(void *context) {
    ticker *self = context;
    pthread_mutex_lock(&self->lock);
    for (moment next = 0; !self->stopping;) {
        bool due = steady_now() >= next;
        if (!due && !self->woken) {
            pthread_cond_clockwait(&self->changed, &self->lock, CLOCK_MONOTONIC,
                                   &(struct timespec){next / SECOND, next % SECOND * 1000});
            continue;
        }
        next = due ? steady_now() + self->interval : next;
        self->woken = false;
        pthread_mutex_unlock(&self->lock);
        self->run(due);
        pthread_mutex_lock(&self->lock);
    }
    pthread_mutex_unlock(&self->lock);
}

bool ticker_start(ticker *self, moment interval, qd_error *error) {
    self->interval = interval;
    self->errand = (errand){tick, self, NULL};
    self->thread = pool_start(1, error);
    if (self->thread)
        pool_submit(self->thread, &self->errand);
    return self->thread != NULL;
}

static void raise_flag(ticker *self, bool *flag) {
    pthread_mutex_lock(&self->lock);
    *flag = true;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

void ticker_wake(ticker *self) { raise_flag(self, &self->woken); }

void ticker_stop(ticker *self) {
    raise_flag(self, &self->stopping);
    pool_stop(self->thread);
}
