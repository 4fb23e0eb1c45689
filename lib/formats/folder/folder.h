/* The files that came beside a model's weights: its config, its tokenizer and the like. */
#ifndef QD_FORMATS_FOLDER_FOLDER_H
#define QD_FORMATS_FOLDER_FOLDER_H

#include "formats/folder/names.h"
#include "formats/formats.h"
#include "formats/json/json.h"

enum { QD_MAX_EXTRA_BYTES = 64 << 20 /* twice the largest tokenizer.json */ };

/* A file as a JSON object, which the caller frees. */
json_t *qd_read_object(const qd_file *file, qd_error *error);

/* The config, a tokenizer's file or the like. NULL if the model came without it. */
const qd_file *qd_checkpoint_extra(const qd_checkpoint *checkpoint, const char *name);
/* The same as a JSON object, which the caller frees; or NULL, and true, if it is absent. */
bool qd_read_extra(const qd_checkpoint *checkpoint, const char *name, json_t **object,
                   qd_error *error);
/* For a writer that needs the config: fails if there is one, and it could not be read. */
bool qd_check_config(const qd_checkpoint *checkpoint, qd_error *error);

#endif
