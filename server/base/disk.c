#include "base/disk.h"

#include <stdatomic.h>

#include "base/config.h"
#include "base/machine.h"

/* What is left below this is for the database, to delete and to end jobs with. */
enum { MIN_FREE = 2 << 20 };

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

static void measure(void) {
    uint64_t unused = free_disk(config.data_dir);
    free_bytes = unused;
    limit = config.max_disk ? config.max_disk : (disk_in_use() + unused) / 10 * 9;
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
