/* Jobs that SQLite's schema 4 or the cluster's schema 1 stored have no `warning_groups`. */
#ifndef DATABASE_OLD_JOBS_H
#define DATABASE_OLD_JOBS_H

#include "base/common.h"

/* The summary with them, to be freed; or NULL if it needs none. */
char *summary_with_groups(const char *summary);

#endif
