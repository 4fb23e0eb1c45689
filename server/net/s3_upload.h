/* Writing an object to S3: in one request, or a large one in parts. */
#ifndef NET_S3_UPLOAD_H
#define NET_S3_UPLOAD_H

#include "net/s3.h"

typedef struct s3_object {
    client *client;
    bucket *bucket;
    const char *folder, *name; /* the key, in two parts */
} s3_object;

bool s3_put(const s3_object *to, const excerpt *whole, qd_error *error);

typedef struct s3_file {
    s3_object to;
    excerpt bytes;
} s3_file;

/* Sends all as multipart uploads, and only then completes them, in order. The last one's earlier
 * object is deleted first if that is allowed, so that it is never beside a mix of old and new. All
 * have the same client. */
bool s3_put_together(const s3_file *files, size_t count, qd_error *error);

/* Whether S3 would take it now. It leaves no object. */
bool s3_try_put(const s3_object *to, qd_error *error);

#endif
