/* Inputs that a request names by URL. `viewer` is the owner whose results job:// may read. */
#ifndef STORE_REFERENCES_H
#define STORE_REFERENCES_H

#include "net/client.h"
#include "store/files.h"

/* Refuses at once what could never be opened. It does not use the network. */
bool reference_check(const char *url, const char *viewer, qd_error *error);
/* Opens the file with its companions, or a model folder's files, into an empty set. They come in
 * the order of their names, which are relative to their folder. A folder's other files are named in
 * one called QD_LEFT_OUT_NAME. */
bool reference_open(const char *url, const char *viewer, file_set *files, progress *watch,
                    qd_error *error);
/* The URL without anything that may be a secret; any other text as it is. */
json_t *reference_shown(const char *url);

#endif
