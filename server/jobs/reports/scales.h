/* A tensor's scales, zero points and offsets, printed from a result as the last members of its
 * JSON object. There can be millions, so they are printed a step at a time. */
#ifndef JOBS_REPORTS_SCALES_H
#define JOBS_REPORTS_SCALES_H

#include "blobs/spools.h"

/* What stands in their place when they are left out. */
#define NO_SCALES ",\"scales\":null,\"zero_points\":null"

typedef struct scale_printer {
    const qd_checkpoint *result;
    size_t index;
    uint64_t count, printed;
    int list, lists;
    bool done;
} scale_printer;

/* Nine digits read back as the very same f32. A whole number keeps its point, to stay a float. */
void print_real(FILE *out, double value);

bool scale_printer_init(scale_printer *self, const qd_checkpoint *result, const char *name,
                        qd_error *error);
/* The last step closes the object and sets `done`. */
bool scale_printer_step(scale_printer *self, FILE *out, qd_error *error);

#endif
