/* An OUT on this machine. The result is made in the scratch folder, on the same file system, and
 * renamed once it is whole. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include <limits.h>

#include "jobs/job.h"

typedef enum output_kind {
    TO_FILE,     /* with its companions, if it has any */
    TO_FOLDER,   /* which the result's files fill: compressed-tensors, or a family */
    INTO_FOLDER, /* a file under its own name, beside whatever is there */
} output_kind;

typedef struct output {
    output_kind kind;
    const char *given;
    char path[PATH_MAX];   /* past any symbolic link, unless it is split */
    char parent[PATH_MAX]; /* where the scratch folder belongs */
    bool is_family, is_split, exists;
    struct stat earlier; /* if it exists */
} output;

/* Refuses, before any work, a path that a result of this order may not take. For ONNX it sets
 * `data_file`. `path` must outlive `self`. */
bool output_init(output *self, const char *path, order *of, qd_error *error);
/* Refuses, once the inputs are open, to replace any of them, or a file that is no earlier OUT's. */
bool output_check(const output *self, const order *inputs, qd_error *error);
/* Returns the path to hand to a loader, which the caller frees; or NULL. */
char *output_write(const output *self, const job *done, qd_error *error);

#endif
