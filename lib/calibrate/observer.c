#include "calibrate/observer.h"

enum { MIN_PRECISION = 3, HISTOGRAM_BUDGET = 8 << 20 };

/* The weight of a new batch, as in PyTorch's MovingAverageMinMaxObserver. */
#define AVERAGING_CONSTANT 0.01

size_t qd_observer_bytes(size_t units, int precision) {
    return 8 * (QD_OBSERVER_HEADER_WORDS + units * (6 + 2 * qd_side_bins(precision)));
}

int qd_histogram_precision(size_t units) {
    int precision = QD_MAX_PRECISION;
    while (precision > MIN_PRECISION && qd_observer_bytes(units, precision) > HISTOGRAM_BUDGET)
        precision--;
    return precision;
}

static void start_empty(qd_observer *observer) {
    observer->block[QD_OBSERVER_UNITS] = observer->units;
    observer->block[QD_OBSERVER_PRECISION] = (uint64_t)observer->precision;
    for (size_t unit = 0; unit < observer->units; unit++) {
        observer->min[unit] = INFINITY;
        observer->max[unit] = -INFINITY;
    }
}

void qd_observer_place_arrays(qd_observer *o) {
    size_t units = o->units;
    o->counts = o->block + QD_OBSERVER_HEADER_WORDS;
    o->sums = (double *)(o->counts + units);
    o->magnitudes = o->sums + units;
    o->squares = o->magnitudes + units;
    o->min = (float *)(o->squares + units);
    o->max = o->min + units;
    o->average_min = o->max + units;
    o->average_max = o->average_min + units;
    o->bins = (uint64_t *)(o->average_max + units);
}

bool qd_observer_init(qd_observer *o, size_t units, int precision, qd_error *error) {
    if (precision && units > QD_MAX_HISTOGRAM_UNITS)
        return qd_fail(error, QD_TOO_LARGE, "histograms serve at most %d channels, not %zu",
                       QD_MAX_HISTOGRAM_UNITS, units);
    *o = (qd_observer){
        .units = units, .bytes = qd_observer_bytes(units, precision), .precision = precision};
    o->block = qd_allocate(o->bytes, 1, error);
    if (!o->block)
        return false;
    qd_observer_place_arrays(o);
    start_empty(o);
    return true;
}

void qd_observer_clear(qd_observer *observer) {
    memset(observer->block, 0, observer->bytes);
    start_empty(observer);
}

void qd_observer_free(qd_observer *observer) {
    free(observer->block);
    *observer = (qd_observer){0};
}

int32_t qd_histogram_base(const qd_observer *observer, size_t unit) {
    float absmax = QD_MAX(0, QD_MAX(-observer->min[unit], observer->max[unit]));
    int32_t top = (int32_t)((qd_float_bits(absmax) >> 23 & 0xff) + 1) << observer->precision;
    return QD_MAX(top - (int32_t)qd_side_bins(observer->precision), 0);
}

void qd_observer_extend(qd_observer *observer, size_t unit, float min, float max) {
    if (min >= observer->min[unit] && max <= observer->max[unit])
        return;
    bool empty = observer->min[unit] > observer->max[unit];
    int32_t before = qd_histogram_base(observer, unit);
    observer->min[unit] = QD_MIN(observer->min[unit], min);
    observer->max[unit] = QD_MAX(observer->max[unit], max);
    size_t shift = (size_t)(qd_histogram_base(observer, unit) - before);
    size_t side_bins = qd_side_bins(observer->precision);
    for (size_t side = 0; side < 2 && shift && !empty; side++) {
        uint64_t *bins = observer->bins + (2 * unit + side) * side_bins;
        for (size_t bin = 1; bin < side_bins; bin++) {
            bins[bin > shift ? bin - shift : 0] += bins[bin];
            bins[bin] = 0;
        }
    }
}

static void merge_bins(qd_observer *observer, const qd_observer *later, size_t unit) {
    size_t shift = (size_t)(qd_histogram_base(observer, unit) - qd_histogram_base(later, unit));
    size_t side_bins = qd_side_bins(observer->precision);
    for (size_t side = 0; side < 2; side++) {
        size_t start = (2 * unit + side) * side_bins;
        for (size_t bin = 0; bin < side_bins; bin++)
            observer->bins[start + (bin > shift ? bin - shift : 0)] += later->bins[start + bin];
    }
}

static void move_average(float *average, float latest, uint64_t batches) {
    *average =
        batches ? (float)(*average + AVERAGING_CONSTANT * ((double)latest - *average)) : latest;
}

void qd_observer_merge(qd_observer *observer, const qd_observer *later) {
    for (size_t unit = 0; unit < observer->units; unit++) {
        if (later->counts[unit] == 0)
            continue;
        qd_observer_extend(observer, unit, later->min[unit], later->max[unit]);
        merge_bins(observer, later, unit);
        observer->counts[unit] += later->counts[unit];
        observer->sums[unit] += later->sums[unit];
        observer->magnitudes[unit] += later->magnitudes[unit];
        observer->squares[unit] += later->squares[unit];
        move_average(&observer->average_min[unit], later->average_min[unit],
                     observer->block[QD_OBSERVER_BATCHES]);
        move_average(&observer->average_max[unit], later->average_max[unit],
                     observer->block[QD_OBSERVER_BATCHES]);
    }
    observer->block[QD_OBSERVER_BATCHES] += later->block[QD_OBSERVER_BATCHES];
}

void qd_observer_end_batch(qd_observer *observer) {
    observer->block[QD_OBSERVER_BATCHES] = 1;
    memcpy(observer->average_min, observer->min, observer->units * sizeof(float));
    memcpy(observer->average_max, observer->max, observer->units * sizeof(float));
}
