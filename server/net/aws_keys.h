/* The operator's credentials for S3: fixed ones, or temporary ones that are renewed as needed. */
#ifndef NET_AWS_KEYS_H
#define NET_AWS_KEYS_H

#include "net/client.h"

typedef struct aws_keys {
    char *id, *secret;
    char *token_header; /* a whole line, or NULL */
} aws_keys;

/* Whether the environment has any, or says where to get them. */
bool aws_keys_exist(void);
/* Gives a copy, which is to be freed even after a failure. It may wait for the network, with the
 * progress and the error code of `via`. */
bool aws_keys_get(aws_keys *copy, const client *via, qd_error *error);
void aws_keys_free(aws_keys *self);
/* S3 has called them expired. Returns whether there may be newer ones. */
bool aws_keys_expire(void);

#endif
