#include "base/pool.h"

#include <pthread.h>

struct pool {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    errand *first, **end;
    bool stopping;
    size_t count;
    pthread_t threads[];
};

static errand *take(pool *self) {
    pthread_mutex_lock(&self->lock);
    while (!self->first && !self->stopping)
        pthread_cond_wait(&self->changed, &self->lock);
    errand *work = self->first;
    if (work)
        self->first = work->next;
    if (!self->first)
        self->end = &self->first;
    pthread_mutex_unlock(&self->lock);
    return work;
}

static void *serve(void *self) {
    for (errand *work; (work = take(self));)
        work->run(work->context);
    return NULL;
}

pool *pool_start(size_t threads, qd_error *error) {
    pool *self = allocated(calloc(1, sizeof *self + threads * sizeof(pthread_t)), error);
    if (!self)
        return NULL;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    self->end = &self->first;
    for (; self->count < threads; self->count++) {
        if (pthread_create(&self->threads[self->count], NULL, serve, self)) {
            pool_stop(self);
            qd_fail(error, QD_OUT_OF_MEMORY, "cannot start %zu threads", threads);
            return NULL;
        }
    }
    return self;
}

void pool_submit(pool *self, errand *work) {
    work->next = NULL;
    pthread_mutex_lock(&self->lock);
    *self->end = work;
    self->end = &work->next;
    pthread_cond_signal(&self->changed); /* after the unlock, the pool may be gone */
    pthread_mutex_unlock(&self->lock);
}

void pool_stop(pool *self) {
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    for (size_t i = 0; i < self->count; i++)
        pthread_join(self->threads[i], NULL);
    free(self);
}
