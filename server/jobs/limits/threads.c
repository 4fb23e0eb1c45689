#include "jobs/limits/threads.h"

#include <pthread.h>

#include "base/config.h"

/* How often one that waits asks whether it has been stopped. */
#define PATIENCE (50 * MILLISECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int members, busy;
static TAILQ_HEAD(, thread_user) line = TAILQ_HEAD_INITIALIZER(line);

/* Every thread comes here before each step that it takes. */
static bool advance(void *context, uint64_t bytes) {
    const thread_user *self = context;
    meter_follow(self->meter);
    return self->advance(self->context, bytes);
}

/* One that has been stopped gets a thread beyond the budget, with which it only finds that out. */
static int acquire(void *context, int wanted) {
    thread_user *self = context;
    int budget = (int)config.threads;
    pthread_mutex_lock(&lock);
    TAILQ_INSERT_TAIL(&line, self, link);
    while (!self->hurries && (TAILQ_FIRST(&line) != self || busy >= budget) && advance(self, 0)) {
        struct timespec end = timespec_of(steady_now() + PATIENCE);
        pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &end);
    }
    TAILQ_REMOVE(&line, self, link);
    int share = (budget + members - 1) / members;
    int granted = MAX(1, MIN(wanted, MIN(share, budget - busy)));
    busy += granted;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return granted;
}

static void adjust(int *counter, int change) {
    pthread_mutex_lock(&lock);
    *counter += change;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

static void release(void *context, int granted) {
    (void)context;
    adjust(&busy, -granted);
}

qd_runner threads_join(thread_user *self) {
    adjust(&members, 1);
    self->meter = meter_of_thread();
    return (qd_runner){config.isa, (int)config.threads, acquire, release, advance, self};
}

void threads_leave(void) { adjust(&members, -1); }
