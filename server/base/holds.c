#include "base/holds.h"

#include <pthread.h>

#include "base/common.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t dropped = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, hold) holds;

static bool is_held(const char *name) {
    const hold *h = LIST_FIRST(&holds);
    while (h && !is(h->name, name))
        h = LIST_NEXT(h, link);
    return h != NULL;
}

void hold_take(hold *self, const char *name) {
    self->name = name;
    pthread_mutex_lock(&lock);
    while (is_held(name))
        pthread_cond_wait(&dropped, &lock);
    LIST_INSERT_HEAD(&holds, self, link);
    pthread_mutex_unlock(&lock);
}

void hold_drop(hold *self) {
    pthread_mutex_lock(&lock);
    LIST_REMOVE(self, link);
    pthread_cond_broadcast(&dropped);
    pthread_mutex_unlock(&lock);
}
