/* What every fuzz target does with what it has opened. A broken promise of quantd.h aborts. */
#ifndef FUZZ_EXERCISE_H
#define FUZZ_EXERCISE_H

#include "core/base.h"

/* Returns `ok`, and requires that a failure has said why. */
bool explained(bool ok, const qd_error *error);

/* Of the valid options in a JSON object. */
qd_options *options_of(qd_operation operation, const char *json);

/* Plans, and if the result is small, writes it and opens it. `guides` may be NULL. */
void quantize(const qd_checkpoint *checkpoint, const qd_options *options, const qd_guides *guides);
/* Converts a model with a few tokens as its text. */
void quantize_on_text(const qd_checkpoint *checkpoint);
void dequantize(const qd_checkpoint *checkpoint, const qd_options *options);

#endif
