/* One unit's histogram as a continuous distribution: values spread evenly within each bin. Running
 * sums make any question about a range cost the same, however many bins it spans. */
#ifndef QD_CALIBRATE_DISTRIBUTION_H
#define QD_CALIBRATE_DISTRIBUTION_H

#include "calibrate/observer.h"
#include "codecs/layout.h"

/* The count of some values, the sum of their magnitudes, and the sum of their squares. */
typedef struct qd_mass {
    double count, sum, squares;
} qd_mass;

typedef struct qd_distribution {
    int precision;
    int32_t base;
    size_t side_bins;
    float extreme[2]; /* the largest magnitude on the positive, and on the negative, side */
    qd_mass *below;   /* for each side, side_bins + 1 running sums; the caller's memory */
} qd_distribution;

static inline size_t qd_distribution_bytes(int precision) {
    return 2 * (qd_side_bins(precision) + 1) * sizeof(qd_mass);
}

qd_distribution qd_distribution_of(const qd_observer *observer, size_t unit, void *memory);

typedef struct qd_range {
    float low, high;
} qd_range;

qd_range qd_percentile_range(const qd_distribution *distribution, const qd_recipe *recipe);
qd_range qd_entropy_range(const qd_distribution *distribution, const qd_recipe *recipe);
/* The squared error that quantizing with this scale and zero point would make. */
double qd_expected_error(const qd_distribution *distribution, const qd_scheme *scheme, float scale,
                         int32_t zero_point);

#endif
