/* Rounding activations as the runtime of a quantized model would. */
#ifndef QD_FORWARD_RUNTIME_H
#define QD_FORWARD_RUNTIME_H

#include "codecs/inputs.h"
#include "linalg/matrix.h"

/* All zero leaves the values as they are. */
typedef struct qd_runtime_rounding {
    qd_inputs format;
    float scale; /* of a static format */
} qd_runtime_rounding;

bool qd_round_as_runtime(qd_cpu cpu, qd_runtime_rounding rounding, qd_matrix values,
                         qd_error *error);

#endif
