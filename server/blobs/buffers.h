/* Memory for uploads and results, under one budget. Buffers are used again, because the page
 * faults of a fresh one cost more than filling it. */
#ifndef BLOBS_BUFFERS_H
#define BLOBS_BUFFERS_H

#include "base/common.h"

enum { LARGEST_BUFFER = 72 << 20 }; /* a 4096 x 4096 f32 tensor, and room to spare */

typedef struct buffer {
    uint8_t *data;
    size_t capacity;
} buffer;

/* `data` is NULL if that much is not to be had: the bytes then belong on disk. */
buffer buffer_take(uint64_t bytes);
void buffer_give_back(buffer used);
/* Returns the idle ones to the system, if none was taken since the last call. */
void buffers_trim(void);

#endif
