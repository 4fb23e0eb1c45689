#include "base/ticker.h"

static void tick(void *context) {
    ticker *self = context;
    pthread_mutex_lock(&self->lock);
    for (moment next = 0; !self->stopping;) {
        moment time = steady_now(), end = MIN(next, self->alarm);
        if (time < end) {
            struct timespec until = timespec_of(end);
            pthread_cond_clockwait(&self->changed, &self->lock, CLOCK_MONOTONIC, &until);
            continue;
        }
        bool due = time >= next;
        next = due ? time + self->interval : next;
        self->alarm = INT64_MAX;
        pthread_mutex_unlock(&self->lock);
        self->run(due);
        pthread_mutex_lock(&self->lock);
    }
    pthread_mutex_unlock(&self->lock);
}

bool ticker_start(ticker *self, moment interval, qd_error *error) {
    self->interval = interval;
    self->task = (task){tick, .context = self};
    self->thread = pool_start(1, error);
    if (self->thread)
        pool_submit(self->thread, &self->task);
    return self->thread != NULL;
}

void ticker_wake(ticker *self, moment by) {
    pthread_mutex_lock(&self->lock);
    if (by < self->alarm) {
        self->alarm = by;
        pthread_cond_signal(&self->changed);
    }
    pthread_mutex_unlock(&self->lock);
}

void ticker_stop(ticker *self) {
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
    pool_stop(self->thread);
}
