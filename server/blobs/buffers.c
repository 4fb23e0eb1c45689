#include "blobs/buffers.h"

#include <pthread.h>
#include <sys/mman.h>

#include "base/config.h"

enum {
    BUDGET = 160 << 20,
    MAPPED = 256 << 10, /* below this, malloc does as well */
    HUGE_PAGE = 2 << 20,
    MAX_IDLE = 32,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static buffer idle[MAX_IDLE];
static size_t idle_count, held; /* `held` is in use or idle */
static bool in_demand;

static buffer take_idle(size_t index) {
    buffer found = idle[index];
    idle[index] = idle[--idle_count];
    return found;
}

static void discard(buffer old) {
    if (old.capacity < MAPPED)
        free(old.data);
    else
        munmap(old.data, old.capacity);
    held -= old.capacity;
}

static void *map(size_t bytes) {
    void *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return data == MAP_FAILED ? NULL : data;
}

static buffer make(size_t capacity) {
    size_t budget = MIN(BUDGET, config.max_memory / 4);
    while (held + capacity > budget && idle_count)
        discard(take_idle(0));
    if (held + capacity > budget)
        return (buffer){0};
    void *data = capacity < MAPPED ? malloc(capacity) : map(capacity);
    if (!data)
        return (buffer){0};
    if (capacity >= HUGE_PAGE)
        madvise(data, capacity, MADV_HUGEPAGE);
    held += capacity;
    return (buffer){data, capacity};
}

buffer buffer_take(uint64_t bytes) {
    if (bytes > LARGEST_BUFFER)
        return (buffer){0};
    pthread_mutex_lock(&lock);
    size_t index = 0;
    in_demand |= bytes >= MAPPED;
    while (index < idle_count && (idle[index].capacity < bytes || idle[index].capacity > 2 * bytes))
        index++;
    buffer found = index < idle_count ? take_idle(index) : make(MAX(bytes, 1));
    pthread_mutex_unlock(&lock);
    return found;
}

void buffer_give_back(buffer used) {
    if (!used.data)
        return;
    pthread_mutex_lock(&lock);
    if (used.capacity >= MAPPED && idle_count < MAX_IDLE)
        idle[idle_count++] = used;
    else
        discard(used);
    pthread_mutex_unlock(&lock);
}

void buffers_trim(void) {
    pthread_mutex_lock(&lock);
    while (!in_demand && idle_count)
        discard(take_idle(0));
    in_demand = false;
    pthread_mutex_unlock(&lock);
}
