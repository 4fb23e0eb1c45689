/* Inputs that a request names by URL. */
#ifndef STORE_REFERENCES_H
#define STORE_REFERENCES_H

#include "store/files.h"

/* Refuses at once what could never be opened. */
bool reference_check(const char *url, qd_error *error);
bool reference_open(const char *url, file_set *files, qd_error *error);

/* A row of the table of reference kinds. Each gets the whole URL. */
typedef struct reference_kind {
    const char *prefix;
    bool (*check)(const char *url, qd_error *error);
    bool (*open)(const char *url, file_set *files, qd_error *error);
} reference_kind;

#endif
