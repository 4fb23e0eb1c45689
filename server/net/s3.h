/* Requests to S3, path-style. Only those for the blob store, or a bucket of --s3-bucket, are
 * signed. */
#ifndef NET_S3_H
#define NET_S3_H

#include "net/client.h"

#define S3_PREFIX "s3://"

typedef struct bucket {
    char name[256];
    char region[64]; /* the operator's, until S3 names another */
    bool reserved;   /* it is from s3_reserve() */
} bucket;

/* Returns the key within `url`, which is taken as it is written; or NULL. */
const char *s3_parse(const char *url, bucket *found, qd_error *error);
bool s3_is_listed(const bucket *self);
/* Call it once, at start. Returns the URL's folder, empty or with a slash at its end; or NULL. From
 * then on, only requests with `found` reach what is in it. */
const char *s3_reserve(const char *url, bucket *found, qd_error *error);

typedef struct s3_request {
    const char *folder, *name; /* the key, in two parts */
    const char *query;         /* or NULL; escaped and sorted, since libcurl signs it as it is */
    exchange exchange;         /* its method, and its body or receiver */
    const char *root;          /* of the XML that must come back, as in xml.h; or NULL */
} s3_request;

/* With a `root`, `*reply` is then the caller's, as from xml_read(). Otherwise it may be NULL. */
bool s3_send(client *via, bucket *to, const s3_request *request, json_t **reply, qd_error *error);

#endif
