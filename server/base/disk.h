/* The account of what the data folder holds, against --max-disk and against the disk itself. Until
 * disk_start() there is no limit. */
#ifndef BASE_DISK_H
#define BASE_DISK_H

#include "base/common.h"

/* `evict` is asked to free so many bytes of the cache before anything is refused. */
void disk_start(void (*evict)(uint64_t bytes));
/* Call it every second: other programs fill the disk and empty it too. */
void disk_look(void);

/* Whether so many more bytes would fit. */
bool disk_has_room(uint64_t bytes, qd_error *error);
/* The same, and counts them as used until they are refunded. */
bool disk_charge(uint64_t bytes, qd_error *error);
void disk_refund(uint64_t bytes);

/* From its start to its stop, this thread's spools wait out a disk that another program has filled,
 * for as long as `goes_on`. */
typedef struct disk_patience disk_patience;
void disk_patience_start(bool (*goes_on)(void *context), void *context);
void disk_patience_stop(void);
/* NULL if it has none. Threads that help this one may use it too. */
disk_patience *disk_patience_of_thread(void);
/* Whether to try again after `error`. If that is a full disk, it waits until `bytes` more fit; they
 * are 0 for a write to room that has been charged. `*tries` starts at 0, and allows for a disk that
 * has room again already. It and `patience` may be NULL. */
bool disk_waits(disk_patience *patience, uint64_t bytes, int *tries, qd_error *error);

/* Parts whose size is measured, and not added up. */
typedef enum disk_part { DISK_BLOBS_AT_START, DISK_DATABASE, DISK_CACHE, DISK_PARTS } disk_part;
void disk_count(disk_part part, uint64_t bytes);

uint64_t disk_in_use(void);
uint64_t disk_evictable(void); /* the cache's part of that */
uint64_t disk_allowed(void);
/* Whether the disk itself was full at the latest look, whatever --max-disk allows. */
bool disk_is_exhausted(void);

#endif
