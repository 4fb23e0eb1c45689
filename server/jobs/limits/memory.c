#include "jobs/limits/memory.h"

#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/config.h"
#include "base/problem.h"

/* A meter draws so much at a time. Its first step is free, so small work never waits for memory. */
enum { STEP = 1 << 20, WORTH_TRIMMING = 8 << 20 };
#define PAUSE (20 * MILLISECOND)

struct meter {
    _Atomic bool is_on;
    _Atomic int64_t held, peak; /* `held` is below zero if it has freed more than it took */
    _Atomic uint64_t allowed, refused;
    uint64_t drawn;
};

static pthread_mutex_t drawing = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint64_t in_use;
static _Thread_local meter own, *followed;
/* Small changes are added up first, as an atomic sum for each would slow down parsing. */
enum { MAX_UNTOLD = 16 << 10 };
static _Thread_local int64_t untold;

void memory_set_aside(uint64_t bytes) { in_use += bytes; }
void memory_give_back(uint64_t bytes) { in_use -= bytes; }

uint64_t memory_available(void) {
    uint64_t used = in_use;
    return config.max_memory - MIN(used, config.max_memory);
}

meter *meter_of_thread(void) { return &own; }
void meter_follow(meter *leader) { followed = leader; }
bool meter_is_on(void) { return followed && followed->is_on; }

void meter_start(uint64_t granted) {
    own.held = own.peak = untold = 0;
    own.refused = 0;
    meter_resume(granted);
}

void meter_resume(uint64_t granted) {
    own.allowed = MAX(granted + own.drawn, STEP);
    own.is_on = true;
    followed = &own;
}

meter_reading meter_stop(void) {
    own.is_on = false;
    return (meter_reading){(uint64_t)MAX(own.held, 0), (uint64_t)own.peak, own.refused};
}

/* What a thread has freed stays in its own heap, where the next job cannot use it. malloc_trim()
 * leaves the end of such a heap, which only the freeing of a large block cuts off. */
static void trim_heap(void) {
    static pthread_mutex_t trimming = PTHREAD_MUTEX_INITIALIZER; /* all threads share a threshold */
    pthread_mutex_lock(&trimming);
    malloc_trim(0);
    mallopt(M_TRIM_THRESHOLD, STEP);
    void *volatile large = malloc(STEP);
    free(large);
    mallopt(M_TRIM_THRESHOLD, KEPT_HEAP);
    pthread_mutex_unlock(&trimming);
}

void meter_trim(void) {
    own.is_on = false;
    if (own.peak > (own.refused ? STEP : WORTH_TRIMMING)) /* a refusal shows that memory is short */
        trim_heap();
}

static void give_back_drawn(void) {
    memory_give_back(own.drawn);
    own.drawn = 0;
}

void meter_release(void) {
    meter_trim();
    give_back_drawn();
}

bool meter_hand_over(bool (*sets_aside)(void *context), void *context) {
    pthread_mutex_lock(&drawing);
    give_back_drawn();
    bool ok = sets_aside(context);
    own.drawn = ok ? 0 : meter_stop().held;
    memory_set_aside(own.drawn);
    pthread_mutex_unlock(&drawing);
    return ok;
}

/* Takes `wanted` bytes from the account, or as few as `needed`. Call it under `drawing`. */
static uint64_t draw(meter *self, uint64_t needed, uint64_t wanted) {
    uint64_t available = memory_available();
    uint64_t bytes = needed <= available ? MIN(wanted, available) : 0;
    memory_set_aside(bytes);
    self->drawn += bytes;
    return bytes;
}

bool meter_allows(size_t bytes) {
    meter *self = followed;
    int64_t held = self->held;
    uint64_t total = (uint64_t)MAX(held, 0) + MIN(bytes, INT64_MAX);
    if (total <= self->allowed)
        return true;
    pthread_mutex_lock(&drawing);
    if (total > self->allowed && total <= config.max_memory)
        self->allowed += draw(self, total - self->allowed, total - self->allowed + STEP);
    bool ok = total <= self->allowed;
    if (!ok)
        self->refused = MAX(self->refused, total);
    pthread_mutex_unlock(&drawing);
    return ok;
}

void meter_count(int64_t bytes) {
    untold += bytes;
    if (untold > -MAX_UNTOLD && untold < MAX_UNTOLD)
        return;
    int64_t held = atomic_fetch_add(&followed->held, untold) + untold, peak = followed->peak;
    untold = 0;
    while (held > peak && !atomic_compare_exchange_weak(&followed->peak, &peak, held))
        continue;
}

uint64_t meter_next_try(meter_reading reading) {
    return MAX(reading.refused, MIN(2 * MIN(reading.refused, INT64_MAX), config.max_memory));
}

bool meter_could_fit(meter_reading reading, qd_error *error) {
    return reading.refused <= config.max_memory ||
           qd_fail(error, QD_TOO_LARGE,
                   "reading this input takes more than the %" PRIu64
                   " MiB of memory that may be used; raise --max-memory",
                   config.max_memory >> 20);
}

static bool draw_all(uint64_t bytes) {
    pthread_mutex_lock(&drawing);
    bool ok = draw(&own, bytes, bytes) > 0;
    pthread_mutex_unlock(&drawing);
    return ok;
}

/* It holds nothing while it waits, so no two can wait for each other. */
bool memory_run(bool (*work)(void *context, qd_error *), void *context,
                bool (*is_wanted)(void *watch, uint64_t bytes), void *watch, qd_error *error) {
    for (;;) {
        meter_start(0);
        bool ok = work(context, error);
        meter_reading reading = meter_stop();
        meter_release();
        if (!reading.refused)
            return ok;
        if (!meter_could_fit(reading, error))
            return false;
        for (; !draw_all(meter_next_try(reading)); pause_for(PAUSE)) {
            if (!is_wanted(watch, 0)) {
                *error = job_cancelled;
                return false;
            }
        }
    }
}
