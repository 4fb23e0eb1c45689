/* Models of several files: which of a folder's files hold the weights, and which describe them. */
#ifndef QD_FORMATS_FOLDER_FOLDER_H
#define QD_FORMATS_FOLDER_FOLDER_H

#include "formats/formats.h"

#define QD_CONFIG_NAME "config.json"

const char *qd_base_name(const char *path);

/* Reads the weights among `files` into the checkpoint, and notes the rest as its extras. */
bool qd_read_folder(qd_checkpoint *checkpoint, const qd_file *files, size_t count,
                    const qd_hints *hints, qd_error *error);

/* The config, a tokenizer's file or the like. NULL if the model came without it. */
const qd_file *qd_checkpoint_extra(const qd_checkpoint *checkpoint, const char *name);
/* The same as a JSON object, which the caller frees; or NULL, and true, if it is absent. */
bool qd_read_extra(const qd_checkpoint *checkpoint, const char *name, json_t **object,
                   qd_error *error);
/* For a writer that needs the config: fails if there is one, and it could not be read. */
bool qd_check_config(const qd_checkpoint *checkpoint, qd_error *error);

#endif
