/* Downloads that are kept to be used again, in a folder that several processes may share. Whoever
 * wants a file asks its source every time, and only then takes the copy with the same version. So
 * the source still decides who may have it. Whatever goes wrong here, the file is just not kept. */
#ifndef REFERENCES_CACHE_H
#define REFERENCES_CACHE_H

#include "net/client.h"

enum { MAX_VERSION = 128, CHECKSUM_BYTES = 12 };

/* Takes `folder`, which ends in a slash and is made when it is first needed; or NULL for no cache.
 */
void cache_start(char *folder);
/* Removes the files that have gone unused for longest, until so many bytes are freed. */
void cache_evict(uint64_t bytes);

/* An ETag tells versions apart only at one location, so both have to match. */
typedef struct __attribute__((packed)) cache_label {
    uint64_t size;
    char version[MAX_VERSION];
    char location[ID_LENGTH + 1]; /* as in `member` */
    unsigned char checksum[CHECKSUM_BYTES];
} cache_label;

/* No file is evicted while its descriptor is open. */
typedef struct cached_file {
    int fd;
    uint64_t size;
    cache_label label;
} cached_file;

/* A `name` is an id. False if there is no such file. */
bool cache_open(const char *name, cached_file *found);
/* Reads all of it. False if `watch` cancels that; or if it is damaged, and then it is removed. */
bool cache_verify(const char *name, const cached_file *file, const progress *watch);

enum { CACHE_REFUSED = -1, CACHE_BUSY = -2 };
/* Returns the descriptor of a draft to write `size` bytes to. BUSY means that another is writing.
 */
int cache_begin(const char *name, uint64_t size);
/* Whether another is writing that draft, and how much of it is there. */
bool cache_is_busy(const char *name, uint64_t *written);
/* One of these two ends a draft. Neither closes it. The first works out the checksum. */
void cache_commit(const char *name, const cached_file *draft, const progress *watch);
void cache_abandon(const char *name);

#endif
