/* Opening a job's files so that it can be stopped: a zip is inflated whole as it is opened. */
#ifndef JOBS_WORK_INPUTS_H
#define JOBS_WORK_INPUTS_H

#include "blobs/files.h"

typedef struct inputs {
    qd_checkpoint *checkpoint;
    struct watched *sources;
} inputs;

/* Every read asks the runner's `advance` first. It and `options` may be NULL. The files and the
 * runner must last until inputs_close(), which is due even after a failure. */
bool inputs_open(inputs *self, const file_set *files, const qd_options *options,
                 const qd_runner *runner, qd_error *error);
void inputs_close(inputs *self);
/* False if they are all in memory, and none is a zip. */
bool inputs_may_expand(const file_set *files);

#endif
