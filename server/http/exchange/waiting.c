/* libmicrohttpd does not watch a suspended connection, so a thread of ours looks for deadlines and
 * for clients that have left. */
#include "http/exchange/waiting.h"

#include <pthread.h>

#include "jobs/queue/queue.h"
#include "jobs/scheduler/scheduler.h"

#define TICK (50 * MILLISECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, request) waiters = TAILQ_HEAD_INITIALIZER(waiters);
static _Atomic bool stopped;
static pool *watcher;

bool waiting_add(request *self, moment deadline) {
    pthread_mutex_lock(&lock);
    bool waits = !stopped && job_may_change(self->job) && request_suspend(self);
    if (waits) {
        self->deadline = deadline;
        self->job->clients += deadline == AS_OWNER;
        TAILQ_INSERT_TAIL(&waiters, self, link);
    }
    pthread_mutex_unlock(&lock);
    return waits;
}

step wait_for_job(request *self, moment deadline, handler then) {
    self->next = then;
    return waiting_add(self, deadline) ? PENDING : then(self);
}

static void wake_if(bool (*due)(request *, void *context), void *context) {
    pthread_mutex_lock(&lock);
    for (request *waiter = TAILQ_FIRST(&waiters), *next; waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, link);
        if (due(waiter, context)) {
            TAILQ_REMOVE(&waiters, waiter, link);
            request_resume(waiter);
        }
    }
    pthread_mutex_unlock(&lock);
}

static bool awaits(request *waiter, void *finished) { return waiter->job == finished; }

void waiting_notify(job *finished) { wake_if(awaits, finished); }

/* Jobs to cancel once the lock is free. More than fit wait for the next tick. */
typedef struct orphans {
    job *jobs[256];
    size_t count;
} orphans;

static bool is_due(request *waiter, void *context) {
    orphans *o = context;
    if (stopped)
        return true;
    if (waiter->deadline != AS_OWNER)
        return steady_now() >= waiter->deadline || request_client_left(waiter);
    if (waiter->client_left || o->count == COUNT(o->jobs) || !request_client_left(waiter))
        return false;
    waiter->client_left = true;
    if (--waiter->job->clients == 0)
        o->jobs[o->count++] = job_hold(waiter->job);
    return false;
}

static void watch(void *context) {
    (void)context;
    for (bool last = false; !last;) {
        pause_for(TICK);
        last = stopped;
        connections_judge();
        scheduler_tick();
        orphans o = {.count = 0};
        wake_if(is_due, &o);
        for (size_t i = 0; i < o.count; i++) {
            queue_abandon(o.jobs[i]);
            job_release(o.jobs[i]);
        }
    }
}

bool waiting_start(qd_error *error) {
    static task watching = {.run = watch};
    watcher = pool_start(1, error);
    if (watcher)
        pool_submit(watcher, &watching);
    return watcher != NULL;
}

void waiting_stop(void) {
    stopped = true;
    pool_stop(watcher);
}
