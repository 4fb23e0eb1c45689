/* method=mse for blocks of 32 values. */
#ifndef QD_CODECS_BLOCK32_SEARCH_H
#define QD_CODECS_BLOCK32_SEARCH_H

#include "codecs/common/batches.h"

/* The factors of sixteen blocks, one in each lane: value = code * scale + minimum. */
typedef struct qd_factors {
    vf scale, minimum;
} qd_factors;

/* Improves on the factors of minmax for one batch. The results are f16 values, and with them the
 * nearest codes give no more error than minmax does. */
void ISA(qd_search_block32)(const qd_scheme *scheme, const float *values, const float *weights,
                            qd_factors *factors);

#endif
