/* Copies of results in S3, or on the Hugging Face Hub. */
#ifndef REFERENCES_DESTINATION_H
#define REFERENCES_DESTINATION_H

#include "blobs/files.h"

/* Refuses at once what could never be written. It does not use the network. */
bool destination_check(const qd_options *options, qd_error *error);
/* Whether it would take a copy now. It leaves no object, and creates no repository. */
bool destination_try(const qd_options *options, progress *watch, qd_error *error);
/* Fails if a copy of `result`, which is as in stored_job, would replace one of these files. */
bool destination_spares(const qd_options *options, const json_t *result, const file_set *read,
                        qd_error *error);
/* Fails if a model's folder would lie beside weights that are not its own, or if a safetensors
 * file would join a model on the Hub. It passes a bucket that cannot be listed. */
bool destination_check_neighbours(const qd_options *options, const json_t *result, progress *watch,
                                  qd_error *error);
/* No file changes until all have been sent. Returns the URL of the file, or of the folder
 * of a result of several files; or NULL. */
json_t *destination_copy(const qd_options *options, const spool *blob, const json_t *result,
                         progress *watch, qd_error *error);

#endif
