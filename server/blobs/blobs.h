/* Named bytes that outlast a crash: in the data folder, or with --blob-store in S3. A `watch` can
 * stop a transfer, and may be NULL. */
#ifndef BLOBS_BLOBS_H
#define BLOBS_BLOBS_H

#include "blobs/spools.h"
#include "net/client.h"

/* The spool stays readable. */
bool blob_keep(spool *bytes, const char *name, progress *watch, qd_error *error);
/* All of it, on this machine. It stays readable even if the blob is removed. */
spool *blob_fetch(const char *name, progress *watch, qd_error *error);
void blob_remove(const char *name);

/* For one thread at a time to read parts of a blob, without all of it being fetched. */
typedef struct blob_reader blob_reader;

/* `first` is where reading will likely begin. */
blob_reader *blob_open(const char *name, uint64_t first, qd_error *error);
/* One that reads a spool, and holds it. */
blob_reader *blob_of_spool(spool *bytes, qd_error *error);
/* Takes NULL. */
void blob_close(blob_reader *self);

/* Its reads may wait for the network, unless it has a descriptor or is in memory. */
qd_source blob_source(blob_reader *self);
/* How many bytes from `offset` on can be read without that. */
uint64_t blob_at_hand(const blob_reader *self, uint64_t offset);
/* Makes them more than none. Of what lies past `end`, it fetches nothing. */
bool blob_bring(blob_reader *self, uint64_t offset, uint64_t end, qd_error *error);

#endif
