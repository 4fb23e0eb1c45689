/* Hashes and base64 of what is sent. */
#ifndef NET_DIGEST_H
#define NET_DIGEST_H

#include <gnutls/crypto.h>

#include "net/client.h"

/* A large excerpt takes a while, so the client's progress may cancel it. */
bool digest_of(const client *via, const excerpt *whole, gnutls_digest_algorithm_t algorithm,
               unsigned char *digest, qd_error *error);
/* The caller frees it. */
char *base64_of(const void *data, size_t bytes, qd_error *error);

#endif
