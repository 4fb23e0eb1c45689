/* Bytes that matter only to this process: in memory if they are few, or else in the data folder.
 * That folder's own blobs are here too, since a spool becomes one by being renamed. */
#ifndef BLOBS_SPOOLS_H
#define BLOBS_SPOOLS_H

#include "base/common.h"

/* Makes and locks the data folder. */
bool folder_start(qd_error *error);
/* In place of that and of the sweep: uses an open folder that is the caller's alone. */
void folder_start_in(int own_folder);
/* Removes every blob for which `wanted`, if given, is false, and spools that a crash has left. Call
 * it once, before any spool is made: it also takes stock of the disk. */
bool folder_sweep(bool (*wanted)(const char *name), qd_error *error);

typedef struct spool spool;

#define UNKNOWN_SIZE UINT64_MAX

/* An empty spool to append to. `expected` is only a hint. */
spool *spool_new(uint64_t expected, qd_error *error);
bool spool_append(spool *self, const void *data, size_t bytes, qd_error *error);
/* A spool of `size` bytes that are yet to be written through its sink. */
spool *spool_sized(uint64_t size, qd_error *error);
/* The same, and never in memory. */
spool *spool_on_disk(uint64_t size, qd_error *error);
/* The first `size` bytes of a file outside the folder, to read or to append to. Takes `fd`. */
spool *spool_of_file(int fd, uint64_t size, qd_error *error);
qd_sink spool_sink(spool *self);
/* For a spool or a file that will be synced: the disk writes while the rest is made. */
qd_sink saving_sink(qd_sink sink);
qd_source spool_source(const spool *self);
/* Each call needs a spool_free() of its own. */
spool *spool_hold(spool *self);
/* Takes NULL. Leaves a blob that was kept or opened. */
void spool_free(spool *self);

/* A file to read and write anywhere in. With a name it is a blob, which may be there from an
 * earlier run, and stays until folder_remove(). */
spool *spool_scratch(const char *name, qd_error *error);
/* Makes that file at least this large. */
bool spool_grow(spool *self, uint64_t bytes, qd_error *error);

/* For blobs.c. Keeping syncs the bytes and then names them, so that a blob is never partial. */
bool folder_keep(spool *self, const char *name, qd_error *error);
spool *folder_open(const char *name, qd_error *error);
/* Whether it was there. */
bool folder_remove(const char *name);

#endif
