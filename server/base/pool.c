#include "base/pool.h"

#include <pthread.h>

typedef struct thread {
    pthread_t id;
    pool *pool;
    const void *owner; /* of the task that it runs */
} thread;

struct pool {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    task *first, **end;
    const void *latest_owner;
    bool stopping;
    size_t count, idle, queued, temporary;
    thread threads[];
};

static size_t threads_of(const pool *self, const void *owner) {
    size_t count = 0;
    for (size_t i = 0; owner && i < self->count; i++)
        count += self->threads[i].owner == owner;
    return count;
}

/* The first task of the owner with the fewest threads. Of equals, the latest one served is last. */
static task **choose(pool *self) {
    task **best = NULL;
    size_t least = 2 * MAX(self->count - 1, 1);
    for (task **at = &self->first; *at && least > 0; at = &(*at)->next) {
        const void *owner = (*at)->owner;
        size_t rank = 2 * threads_of(self, owner) + (owner && owner == self->latest_owner);
        best = rank < least ? at : best;
        least = MIN(rank, least);
    }
    return best;
}

static task *take(thread *taker) {
    pool *self = taker->pool;
    task **chosen;
    pthread_mutex_lock(&self->lock);
    taker->owner = NULL;
    self->idle++;
    while (!(chosen = choose(self)) && !self->stopping)
        pthread_cond_wait(&self->changed, &self->lock);
    self->idle--;
    task *work = chosen ? *chosen : NULL;
    if (work) {
        *chosen = work->next;
        self->end = work->next ? self->end : chosen;
        self->queued--;
        self->latest_owner = taker->owner = work->owner;
    }
    if (work && self->idle && self->first) /* one may have been waiting for this very thread */
        pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
    return work;
}

static void *serve(void *self) {
    for (task *work; (work = take(self));)
        work->run(work->context);
    return NULL;
}

pool *pool_start(size_t threads, qd_error *error) {
    pool *self = allocated(calloc(1, sizeof *self + threads * sizeof(thread)), error);
    if (!self)
        return NULL;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    self->end = &self->first;
    pthread_mutex_lock(&self->lock);
    for (; self->count < threads; self->count++) {
        thread *next = &self->threads[self->count];
        next->pool = self;
        if (pthread_create(&next->id, NULL, serve, next))
            break;
    }
    pthread_mutex_unlock(&self->lock);
    if (self->count == threads)
        return self;
    pool_stop(self);
    qd_fail(error, QD_OUT_OF_MEMORY, "cannot start %zu threads", threads);
    return NULL;
}

static void append(pool *self, task *work) {
    work->next = NULL;
    *self->end = work;
    self->end = &work->next;
    self->queued++;
    pthread_cond_signal(&self->changed); /* after the unlock, the pool may be gone */
}

void pool_submit(pool *self, task *work) {
    pthread_mutex_lock(&self->lock);
    append(self, work);
    pthread_mutex_unlock(&self->lock);
}

typedef struct lone_task {
    pool *pool;
    task *work;
} lone_task;

static void *serve_once(void *context) {
    lone_task given = *(lone_task *)context;
    free(context);
    given.work->run(given.work->context);
    pthread_mutex_lock(&given.pool->lock);
    if (--given.pool->temporary == 0 && given.pool->stopping)
        pthread_cond_broadcast(&given.pool->changed);
    pthread_mutex_unlock(&given.pool->lock);
    return NULL;
}

void pool_submit_now(pool *self, task *work) {
    pthread_t id;
    pthread_mutex_lock(&self->lock);
    lone_task *lone = self->idle > self->queued ? NULL : malloc(sizeof *lone);
    if (lone)
        *lone = (lone_task){self, work};
    if (lone && !pthread_create(&id, NULL, serve_once, lone)) {
        pthread_detach(id);
        self->temporary++;
    } else {
        free(lone);
        append(self, work);
    }
    pthread_mutex_unlock(&self->lock);
}

void pool_stop(pool *self) {
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_cond_broadcast(&self->changed);
    while (self->temporary)
        pthread_cond_wait(&self->changed, &self->lock);
    pthread_mutex_unlock(&self->lock);
    for (size_t i = 0; i < self->count; i++)
        pthread_join(self->threads[i].id, NULL);
    free(self);
}
