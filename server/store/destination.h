/* Copies of results in S3. */
#ifndef STORE_DESTINATION_H
#define STORE_DESTINATION_H

#include "net/client.h"
#include "store/spools.h"

/* Refuses at once what could never be written. It does not use the network. */
bool destination_check(const char *url, qd_error *error);
/* Whether S3 would take a copy now. It leaves no object. */
bool destination_try(const char *url, progress *watch, qd_error *error);
/* `result` is as in stored_job. Returns the URL of the object, or of the folder of a result of
 * several files; or NULL. */
json_t *destination_copy(const char *url, const spool *blob, const json_t *result, progress *watch,
                         qd_error *error);

#endif
