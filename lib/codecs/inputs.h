/* How a runtime rounds the inputs of a matrix before it multiplies. A result only says so, and
 * stores a scale where that is fixed. */
#ifndef QD_CODECS_INPUTS_H
#define QD_CODECS_INPUTS_H

#include "core/dtype.h"

typedef enum qd_inputs {
    QD_PLAIN_INPUTS,
    QD_INT8_INPUTS,
    QD_FP8_INPUTS,
    QD_FP8_GROUP_INPUTS,
    QD_FP8_STATIC_INPUTS,
    QD_NVFP4_INPUTS,
    QD_MXFP4_INPUTS,
    QD_INPUTS_COUNT
} qd_inputs;

typedef struct qd_input_format {
    const char *scheme;
    unsigned group_size; /* the values that share a scale, or 0 for all of a token */
    /* Of a group's scale. One of E4M3 is relative to the stored scale. */
    qd_dtype scale_dtype;
    bool is_static; /* the result stores a scale, from the largest input that was seen */
} qd_input_format;

extern const qd_input_format qd_input_formats[QD_INPUTS_COUNT];

#endif
