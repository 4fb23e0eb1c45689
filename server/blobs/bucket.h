/* The blobs of --blob-store, as objects in S3. Whatever the store refuses fails with UNAVAILABLE:
 * its statuses do not tell what will pass from what will last. */
#ifndef BLOBS_BUCKET_H
#define BLOBS_BUCKET_H

#include "blobs/spools.h"
#include "net/client.h"

/* Does nothing without --blob-store. Otherwise it starts the store's probe. */
bool bucket_start(qd_error *error);
/* Makes every transfer fail, from now on. */
void bucket_cut_off(void);
void bucket_stop(void);

bool bucket_put(const char *name, qd_source bytes, progress *watch, qd_error *error);
/* Up to `most` bytes from `offset` on. `size` is set to that of the whole. */
spool *bucket_get(const char *name, uint64_t offset, uint64_t most, uint64_t *size, progress *watch,
                  qd_error *error);
/* The name stays in the ledger, because a write that got no answer may still arrive after this. If
 * the object cannot be removed now, the ledger brings it up again soon. */
bool bucket_remove(const char *name);
/* For a name that the ledger has brought up: removes the object, and then the name. */
void bucket_sweep(const char *name);

#endif
