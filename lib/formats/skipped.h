/* What a reader leaves out of one file, gathered into one warning. */
#ifndef QD_FORMATS_SKIPPED_H
#define QD_FORMATS_SKIPPED_H

#include "formats/checkpoint.h"

/* All zero is an empty list. */
typedef struct qd_skipped {
    char names[360];
    size_t unnamed; /* those that did not fit */
} qd_skipped;

void qd_skip(qd_skipped *skipped, const char *name);
/* Warns with `opening`, a colon and the names, if there are any. */
bool qd_warn_names(qd_checkpoint *checkpoint, const qd_skipped *skipped, const char *opening,
                   qd_error *error);
/* Warns that they were skipped as not being `wanted`, if there are any. */
bool qd_warn_skipped(qd_checkpoint *checkpoint, const qd_skipped *skipped, const char *wanted,
                     qd_error *error);

#endif
