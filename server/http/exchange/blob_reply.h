/* Replies whose body is a part of a blob. Each takes the reader. */
#ifndef HTTP_BLOB_REPLY_H
#define HTTP_BLOB_REPLY_H

#include "http/exchange/request.h"

step reply_blob(request *self, unsigned status, blob_reader *blob, uint64_t offset, uint64_t bytes);
/* With `frame`, which it also takes, around it: its first `head_bytes` before, and the rest after.
 */
step reply_framed(request *self, const char *type, char *frame, size_t head_bytes,
                  blob_reader *blob, uint64_t offset, uint64_t bytes);

#endif
