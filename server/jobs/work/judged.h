/* The files of `quantized`, which may be those of several models. */
#ifndef JOBS_WORK_JUDGED_H
#define JOBS_WORK_JUDGED_H

#include "jobs/work/inputs.h"

/* A model is a folder with a config.json, a GGUF with its other parts, or a safetensors result. */
bool judged_are_several(const file_set *files);

typedef struct judged {
    size_t count;
    qd_named_checkpoint *models;
    inputs *opened;
} judged;

/* As inputs_open(), for each model. If there is only one, it has no name. */
bool judged_open(judged *self, const file_set *files, const qd_options *options,
                 const qd_runner *runner, qd_error *error);
void judged_close(judged *self);

#endif
