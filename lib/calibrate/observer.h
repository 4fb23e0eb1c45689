/* What a stream of values has shown, unit by unit, in memory that does not grow with the stream.
 *
 * The histogram is logarithmic: a value's bin is its sign, its exponent and the first `precision`
 * bits of its mantissa. It covers a fixed count of octaves down from the largest magnitude, and
 * its innermost bins take all below. So no range has to be known beforehand, an outlier costs the
 * bulk no resolution, and counts come out the same in whatever order the values arrive.
 *
 * All arrays lie in one block, in the order below after a header of four u64. */
#ifndef QD_CALIBRATE_OBSERVER_H
#define QD_CALIBRATE_OBSERVER_H

#include "core/base.h"

enum {
    QD_NO_HISTOGRAM = 0,
    QD_MAX_PRECISION = 10,
    QD_MAX_HISTOGRAM_UNITS = 1 << 16, /* 128 MiB at the least precision */
};

/* The words of the header. Only a stored observer has a version. */
enum {
    QD_OBSERVER_VERSION,
    QD_OBSERVER_UNITS,
    QD_OBSERVER_PRECISION,
    QD_OBSERVER_BATCHES,
    QD_OBSERVER_HEADER_WORDS
};

typedef struct qd_observer {
    size_t units, bytes;
    int precision;
    uint64_t *block;
    uint64_t *counts;
    double *sums, *magnitudes, *squares;
    float *min, *max;
    float *average_min, *average_max; /* moving averages over batches */
    uint64_t *bins;                   /* for each unit: the positive side, then the negative */
} qd_observer;

/* The finest precision at which the histograms of so many units stay small. */
int qd_histogram_precision(size_t units);
size_t qd_observer_bytes(size_t units, int precision);
bool qd_observer_init(qd_observer *observer, size_t units, int precision, qd_error *error);
/* Points the arrays into `block`. */
void qd_observer_place_arrays(qd_observer *observer);
void qd_observer_clear(qd_observer *observer);
void qd_observer_free(qd_observer *observer);

/* Widens a unit's extremes, and moves its histogram along with them. */
void qd_observer_extend(qd_observer *observer, size_t unit, float min, float max);
/* Both must have the same units and precision. `later` counts as one more batch if it is one. */
void qd_observer_merge(qd_observer *observer, const qd_observer *later);
/* Marks all that has been seen as one batch. */
void qd_observer_end_batch(qd_observer *observer);

static inline size_t qd_side_bins(int precision) {
    return precision ? (size_t)(precision >= 8 ? 32 : 16) << precision : 0;
}

/* A magnitude's bin is max(0, (its bits >> (23 - precision)) - this). */
int32_t qd_histogram_base(const qd_observer *observer, size_t unit);

#endif
