/* Memory for uploads and results, under one budget. Buffers are used again, because the page
 * faults of a fresh one cost more than filling it. */
#ifndef STORE_BUFFERS_H
#define STORE_BUFFERS_H

#include "base/common.h"

typedef struct buffer {
    uint8_t *data;
    size_t capacity;
} buffer;

/* `data` is NULL if that much is not to be had: the bytes then belong on disk. */
buffer buffer_take(uint64_t bytes);
void buffer_give_back(buffer used);

#endif
