#include "jobs/threads.h"

#include <pthread.h>

#include "base/config.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int members, busy;
static uint64_t next_ticket, serving;

static int acquire(void *context, int wanted) {
    (void)context;
    int budget = (int)config.threads;
    pthread_mutex_lock(&lock);
    for (uint64_t ticket = next_ticket++; ticket != serving || busy == budget;)
        pthread_cond_wait(&changed, &lock);
    int share = (budget + members - 1) / members, granted = MIN(wanted, MIN(share, budget - busy));
    busy += granted;
    serving++;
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

qd_runner threads_join(bool (*advance)(void *context, uint64_t bytes), void *context) {
    adjust(&members, 1);
    return (qd_runner){config.isa, (int)config.threads, acquire, release, advance, context};
}

void threads_leave(void) { adjust(&members, -1); }
