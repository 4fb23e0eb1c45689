/* Bytes that jobs read and write. A spool holds them while they matter only to this process, in
 * memory if they are few; keeping a spool makes it a named blob that outlasts a crash. */
#ifndef STORE_BLOBS_H
#define STORE_BLOBS_H

#include "base/common.h"

/* Makes and locks the data folder. */
bool blobs_start(qd_error *error);
/* In place of that and of the sweep: uses an open folder that is the caller's alone, with no limit.
 */
void blobs_start_in(int own_folder);
/* Removes every blob for which `wanted` is false, and spools that a crash has left. Call it once,
 * before any spool is made: it also takes stock of the disk. */
bool blobs_sweep(bool (*wanted)(const char *name), qd_error *error);

typedef struct spool spool;

#define UNKNOWN_SIZE UINT64_MAX

/* An empty spool to append to. `expected` is only a hint. */
spool *spool_new(uint64_t expected, qd_error *error);
bool spool_append(spool *self, const void *data, size_t bytes, qd_error *error);
/* A spool of `size` bytes that are yet to be written through its sink. */
spool *spool_sized(uint64_t size, qd_error *error);
qd_sink spool_sink(spool *self);
qd_source spool_source(const spool *self);
/* Takes NULL. Leaves a blob that was kept or opened. */
void spool_free(spool *self);

/* Syncs the bytes and then gives them their name, so that a blob is never partial. */
bool spool_keep(spool *self, const char *name, qd_error *error);
/* A blob to read. It stays readable even if it is removed. */
spool *blob_open(const char *name, qd_error *error);
void blob_remove(const char *name);

/* Whether so many more bytes would fit under --max-disk. */
bool blobs_have_room(uint64_t bytes, qd_error *error);
/* The database's size, which counts too. */
void disk_count_database(uint64_t bytes);
uint64_t disk_in_use(void);
uint64_t disk_allowed(void);

#endif
