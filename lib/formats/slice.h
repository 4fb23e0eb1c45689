/* A range of one source as a source of its own. */
#ifndef QD_FORMATS_SLICE_H
#define QD_FORMATS_SLICE_H

#include "formats/checkpoint.h"

/* The slice lasts as long as the checkpoint. NULL and an error if it passes the end of `whole`. */
const qd_source *qd_slice(qd_checkpoint *checkpoint, const qd_source *whole, uint64_t offset,
                          uint64_t bytes, qd_error *error);

#endif
