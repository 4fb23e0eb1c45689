/* Secrets that the server makes for itself, and keeps in its data folder. */
#ifndef BASE_SECRETS_H
#define BASE_SECRETS_H

#include "base/common.h"

/* The text of the file `name` there, to be freed. A new one is `prefix` and 256 random bits. */
char *own_secret(const char *name, const char *prefix, qd_error *error);

#endif
