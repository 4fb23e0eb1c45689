/* Inputs that a request names by URL. `viewer` is the owner whose results job:// may read. */
#ifndef REFERENCES_REFERENCES_H
#define REFERENCES_REFERENCES_H

#include "blobs/files.h"
#include "net/client.h"

/* Refuses at once what could never be opened. It does not use the network. */
bool reference_check(const char *url, const char *viewer, qd_error *error);
/* Whether opening it would wait for the network. */
bool reference_is_remote(const char *url);

/* How much of the files will be read. For HEADERS, large ones may stay where they are; each read
 * then fetches its range, and reports to a copy of `watch`. */
typedef enum extent { WHOLE, HEADERS } extent;

/* Opens the file with its companions, or a model folder's files, into an empty set. They come in
 * the order of their names, which are relative to their folder. A folder's other files are named in
 * one called QD_LEFT_OUT_NAME. */
bool reference_open(const char *url, const char *viewer, extent wanted, file_set *files,
                    progress *watch, qd_error *error);
/* The same, but weights such as model.safetensors come with the config, the tokenizer and the other
 * files of their folder, if that has a config. */
bool reference_open_model(const char *url, const char *viewer, extent wanted, file_set *files,
                          progress *watch, qd_error *error);
/* The file, or the files of text in the folder or data set. */
bool reference_open_text(const char *url, const char *viewer, file_set *files, progress *watch,
                         qd_error *error);
/* The URL without anything that may be a secret; any other text as it is. */
json_t *reference_shown(const char *url);

#endif
