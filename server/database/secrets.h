/* Secrets that the server makes for itself. It keeps them in its data folder; or, so that all
 * replicas have the same, in a cluster's database. */
#ifndef DATABASE_SECRETS_H
#define DATABASE_SECRETS_H

#include "base/common.h"

/* The secret of this name, to be freed. A new one is `prefix` and 256 random bits. */
char *own_secret(const char *name, const char *prefix, qd_error *error);

#endif
