/* The files that came beside a model's weights: its config, its tokenizer and the like. */
#ifndef QD_FORMATS_FOLDER_FOLDER_H
#define QD_FORMATS_FOLDER_FOLDER_H

#include "formats/folder/names.h"
#include "formats/formats.h"
#include "formats/json/json.h"

enum { QD_MAX_EXTRA_BYTES = 256 << 20 /* Gemma's tokenizer.json has 34 MB */ };

/* What a clone without Git LFS has in place of a large file. */
#define QD_LFS_POINTER "version https://git-lfs"
#define QD_LFS_ADVICE "it is a Git LFS pointer; fetch the real file with `git lfs pull`"

/* A file that is only listed has a size, and no way to read it. */
static inline bool qd_can_read(const qd_file *file) {
    return file->source.memory || file->source.read;
}

/* A file as a JSON object, which the caller frees. */
json_t *qd_read_object(const qd_file *file, qd_error *error);

/* The config, a tokenizer's file or the like. NULL if the model came without it. */
const qd_file *qd_checkpoint_extra(const qd_checkpoint *checkpoint, const char *name);
/* The same as a JSON object, which the caller frees; or NULL, and true, if it is absent. */
bool qd_read_extra(const qd_checkpoint *checkpoint, const char *name, json_t **object,
                   qd_error *error);
/* For a writer of whole models. Fails if the config cannot be read, or if the folder is known to
 * hold no model that could run: an adapter alone, or a Git LFS pointer for its vocabulary. */
bool qd_check_config(const qd_checkpoint *checkpoint, qd_error *error);

#endif
