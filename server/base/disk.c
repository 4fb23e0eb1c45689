#include "base/disk.h"

#include <stdatomic.h>

#include "base/config.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/problem.h"

/* What is left below this is for the database, to delete and to end jobs with. */
enum { MIN_FREE = 2 << 20, MAX_TRIES = 3 };
#define LONGEST_WAIT (3600 * SECOND)
#define PAUSE (100 * MILLISECOND)

static void (*evict_cache)(uint64_t bytes);
static _Atomic uint64_t limit = UINT64_MAX, free_bytes = UINT64_MAX;
static _Atomic uint64_t charged; /* wraps below zero as blobs from before the start are removed */
static _Atomic uint64_t parts[DISK_PARTS];

void disk_count(disk_part part, uint64_t bytes) { parts[part] = bytes; }
void disk_refund(uint64_t bytes) { charged -= bytes; }
uint64_t disk_evictable(void) { return parts[DISK_CACHE]; }
uint64_t disk_allowed(void) { return limit; }
bool disk_is_exhausted(void) { return free_bytes < MIN_FREE; }

uint64_t disk_in_use(void) {
    return charged + parts[DISK_BLOBS_AT_START] + parts[DISK_DATABASE] + parts[DISK_CACHE];
}

/* `room` is what the data folder holds and what is free, together. */
static uint64_t limit_of(uint64_t room) {
    return config.max_disk ? config.max_disk : room / 10 * 9;
}

static void measure(void) {
    uint64_t unused = free_disk(config.data_dir);
    free_bytes = unused;
    limit = limit_of(disk_in_use() + unused);
}

/* By how much so many more bytes would pass the limit, or the disk. */
static uint64_t excess(uint64_t bytes) {
    uint64_t wanted = disk_in_use() + bytes, allowed = limit, unused = free_bytes;
    return MAX(wanted - MIN(wanted, allowed), bytes + MIN_FREE - MIN(bytes + MIN_FREE, unused));
}

static void make_room(uint64_t bytes) {
    measure();
    if (parts[DISK_CACHE] && excess(bytes)) {
        evict_cache(excess(bytes));
        measure();
    }
}

void disk_start(void (*evict)(uint64_t bytes)) {
    evict_cache = evict;
    measure();
}

void disk_look(void) { make_room(0); }

/* With a --max-disk above the disk's size, a file is begun though it may not fit. */
static bool judge(uint64_t used, uint64_t bytes, qd_error *error) {
    if (disk_is_exhausted())
        return qd_fail(error, QD_DISK_FULL,
                       "the server's disk is full; delete calibrations or finished jobs, wait for "
                       "those to expire, or remove other files from the disk");
    return used + bytes <= limit ||
           qd_fail(error, QD_DISK_FULL,
                   "%" PRIu64 " more bytes would pass the server's --max-disk of %" PRIu64
                   "; delete calibrations or finished jobs, or wait for those to expire",
                   bytes, (uint64_t)limit);
}

bool disk_has_room(uint64_t bytes, qd_error *error) {
    if (evict_cache && excess(bytes))
        make_room(bytes);
    return judge(disk_in_use(), bytes, error);
}

/* Judged twice, as another thread may be charging at the same moment. */
bool disk_charge(uint64_t bytes, qd_error *error) {
    if (!disk_has_room(bytes, error))
        return false;
    charged += bytes;
    if (judge(disk_in_use() - bytes, bytes, error))
        return true;
    charged -= bytes;
    return false;
}

/* ---- Waiting for room ---- */

struct disk_patience {
    bool (*goes_on)(void *context);
    void *context;
    uint64_t room; /* at its start; or UINT64_MAX if the disk was full even then */
    _Atomic bool is_spent;
};

static _Thread_local disk_patience own;

void disk_patience_start(bool (*goes_on)(void *context), void *context) {
    measure();
    own = (disk_patience){goes_on, context,
                          disk_is_exhausted() ? UINT64_MAX : disk_in_use() + free_bytes, false};
}

void disk_patience_stop(void) { own.goes_on = NULL; }
disk_patience *disk_patience_of_thread(void) { return own.goes_on ? &own : NULL; }

static bool lacks_room(uint64_t bytes) {
    make_room(bytes);
    return bytes ? excess(bytes) > 0 : disk_is_exhausted();
}

/* Whether it would fit if other programs gave back what they have taken since the start. */
static bool could_fit(const disk_patience *self, uint64_t bytes) {
    uint64_t wanted = disk_in_use() + bytes;
    return wanted + MIN_FREE <= self->room && (!bytes || wanted <= limit_of(self->room));
}

bool disk_waits(disk_patience *patience, uint64_t bytes, int *tries, qd_error *error) {
    if (!patience || patience->is_spent || !qd_error_is(error, QD_DISK_FULL))
        return false;
    if (!lacks_room(bytes))
        return tries && ++*tries < MAX_TRIES;
    if (could_fit(patience, bytes))
        log_event("waiting_for_disk", NULL);
    for (moment deadline = steady_now() + LONGEST_WAIT; lacks_room(bytes); pause_for(PAUSE)) {
        bool is_stopped = !patience->goes_on(patience->context);
        if (is_stopped)
            *error = job_cancelled;
        if (is_stopped || !could_fit(patience, bytes) || steady_now() > deadline) {
            patience->is_spent = true;
            return false;
        }
    }
    return true;
}
