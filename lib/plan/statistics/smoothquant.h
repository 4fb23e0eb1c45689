/* SmoothQuant (Xiao et al., 2022). A few channels of a matrix's inputs are far larger than the
 * rest, which int8 then rounds coarsely. So each channel is divided by a factor, and the weights
 * that take it are multiplied. With x and w as the peaks of a channel's inputs and weights, its
 * factor is x^input_power / w^weight_power, as a multiple of the typical channel's. */
#ifndef QD_PLAN_STATISTICS_SMOOTHQUANT_H
#define QD_PLAN_STATISTICS_SMOOTHQUANT_H

#include "engine/statistics.h"

typedef struct qd_smoothing_rule {
    double input_power, weight_power;
    enum { QD_GEOMETRIC_MEAN, QD_MEDIAN } typical;
    int least, most;    /* the factors' bounds, in octaves */
    bool whole_octaves; /* the factors are powers of two */
} qd_smoothing_rule;

/* Fills in a factor for each channel of `inputs`, which has peaks. An unused channel gets 1.
 * `weight_peaks` may be NULL if their power is 0. */
bool qd_smoothing_factors(const qd_smoothing_rule *rule, const qd_statistics *inputs,
                          const float *weight_peaks, float *factors, qd_error *error);

#endif
