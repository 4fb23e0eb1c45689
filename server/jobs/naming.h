/* What a model is called, from the path or the URL that it came by. */
#ifndef JOBS_NAMING_H
#define JOBS_NAMING_H

#include "base/common.h"

/* Each is UTF-8, and empty if it is not known. */
typedef struct model_names {
    char name[256];
    char repository[256]; /* on the Hub, as owner/name */
} model_names;

bool names_of(const char *path_or_url, model_names *found, qd_error *error);

#endif
