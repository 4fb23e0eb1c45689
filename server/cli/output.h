/* OUT: a file, or a folder for a result of several. It is made in the scratch folder, on the same
 * file system, and renamed once it is whole. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include <limits.h>

#include "jobs/job.h"

typedef struct output {
    char path[PATH_MAX], parent[PATH_MAX]; /* past any symbolic link, unless it is split */
    bool is_folder, is_split, exists;
    struct stat earlier; /* if it exists */
} output;

/* Refuses, before any work, a path that a result of these options may not take. For ONNX it sets
 * `data_file`. */
bool output_init(output *self, const char *path, qd_options *options, qd_error *error);
/* Refuses, once the inputs are open, to replace any of them, or a file that is no earlier OUT's. */
bool output_check(const output *self, const order *inputs, qd_error *error);
bool output_write(const output *self, const job *done, qd_error *error);

/* A split GGUF is written as several files beside OUT. */
static inline bool output_is_split(const outcome *made) {
    return is(made->format, "gguf") && json_object_get(made->result, "files");
}

#endif
