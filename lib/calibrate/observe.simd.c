/* Feeding values to an observer. */
#include "calibrate/kernels.h"

static void add_extremes(const float *values, size_t count, qd_observer *observer, size_t unit,
                         qd_ahead ahead) {
    float min = values[0], max = values[0];
    if (count >= LANES) {
        vi low = vi_load(values + count - LANES), high = low; /* the tail, overlapping */
        for (size_t i = 0; i + LANES < count; i += LANES) {
            qd_fetch(ahead, i + count);
            low = vi_min_floats(low, vi_load(values + i));
            high = vi_max_floats(high, vi_load(values + i));
        }
        min = vi_reduce(low, vi_min_floats);
        max = vi_reduce(high, vi_max_floats);
    }
    for (size_t i = 1; count < LANES && i < count; i++) {
        min = QD_MIN(min, values[i]);
        max = QD_MAX(max, values[i]);
    }
    qd_observer_extend(observer, unit, min, max);
}

static void add_each(const float *restrict values, size_t count, double *restrict sums,
                     double *restrict magnitudes, double *restrict squares) {
    for (size_t i = 0; i < count; i++) {
        double x = values[i];
        sums[i] += x;
        magnitudes[i] += fabs(x);
        squares[i] += x * x;
    }
}

/* Short sums in f32 feed those in f64, unless their squares overflow or vanish. */
static void add_sums(const float *values, size_t count, qd_observer *observer, size_t unit) {
    for (size_t at = 0; at < count; at += QD_PARTIAL_VALUES) {
        size_t end = QD_MIN(at + QD_PARTIAL_VALUES, count);
        vf sums = vf_zero(), magnitudes = vf_zero(), squares = vf_zero();
        for (size_t i = at; i < end; i += LANES) {
            vf x = i + LANES <= end ? vf_load(values + i) : vf_first(vf_load(values + i), end - i);
            sums = vf_add(sums, x);
            magnitudes = vf_add(magnitudes, vf_abs(x));
            squares = vf_fma(x, x, squares);
        }
        float magnitude = vf_sum(magnitudes);
        if (magnitude == 0 || (magnitude > 1e-12f && magnitude < 1e18f)) {
            observer->sums[unit] += vf_sum(sums);
            observer->magnitudes[unit] += magnitude;
            observer->squares[unit] += vf_sum(squares);
            continue;
        }
        for (size_t i = at; i < end; i++)
            add_each(values + i, 1, observer->sums + unit, observer->magnitudes + unit,
                     observer->squares + unit);
    }
}

/* The place of each value among its unit's bins. */
QD_INLINE vi bins_of(vf x, int precision, vi base) {
    vi bin = vi_max(vi_sub(vi_shr(vf_magnitude(x), 23 - precision), base), vi_set(0));
    return vi_select(vf_less(x, vf_zero()), vi_add(bin, vi_set((int32_t)qd_side_bins(precision))),
                     bin);
}

static void add_bins(const float *values, size_t count, qd_observer *observer, size_t unit,
                     qd_ahead ahead) {
    enum { CHUNK = 256 };
    int precision = observer->precision;
    uint64_t *bins = observer->bins + 2 * unit * qd_side_bins(precision);
    vi base = vi_set(qd_histogram_base(observer, unit));
    for (size_t at = 0; at < count; at += CHUNK) {
        uint32_t places[CHUNK];
        size_t length = QD_MIN(CHUNK, count - at);
        for (size_t i = 0; i < length; i += LANES) {
            qd_fetch(ahead, at + i);
            vi_store(places + i, bins_of(vf_load(values + at + i), precision, base));
        }
        QD_UNROLL
        for (size_t i = 0; i < length; i++)
            bins[places[i]]++;
    }
}

void ISA(qd_observe_run)(const float *values, size_t count, bool with_sums, qd_observer *observer,
                         size_t unit, qd_ahead ahead) {
    assert(count >= 1 && unit < observer->units);
    observer->counts[unit] += count;
    add_extremes(values, count, observer, unit, ahead);
    if (with_sums)
        add_sums(values, count, observer, unit);
    if (observer->precision)
        add_bins(values, count, observer, unit, ahead);
}

static void widen_each(const float *restrict values, size_t count, float *restrict min,
                       float *restrict max) {
    for (size_t i = 0; i < count; i++) {
        min[i] = QD_MIN(values[i], min[i]);
        max[i] = QD_MAX(values[i], max[i]);
    }
}

/* One value for each of `count` units. */
static void observe_across(const float *values, size_t count, bool with_sums, qd_observer *o,
                           size_t unit) {
    for (size_t i = 0; i < count; i++)
        o->counts[unit + i]++;
    if (with_sums)
        add_each(values, count, o->sums + unit, o->magnitudes + unit, o->squares + unit);
    if (!o->precision) {
        widen_each(values, count, o->min + unit, o->max + unit);
        return;
    }
    size_t unit_bins = 2 * qd_side_bins(o->precision);
    for (size_t at = 0; at < count; at += LANES) {
        int32_t bases[LANES] = {0};
        uint32_t places[LANES];
        size_t length = QD_MIN(LANES, count - at);
        for (size_t i = at; i < at + length; i++) {
            qd_observer_extend(o, unit + i, values[i], values[i]);
            bases[i - at] = qd_histogram_base(o, unit + i);
        }
        vi_store(places, bins_of(vf_load(values + at), o->precision, vi_load(bases)));
        for (size_t i = 0; i < length; i++)
            o->bins[(unit + at + i) * unit_bins + places[i]]++;
    }
}

void ISA(qd_observe)(const qd_layout *layout, const qd_strip *strip, const float *values,
                     bool with_sums, qd_observer *observer) {
    assert(qd_has_grid(layout) && observer->units == layout->units);
    for (size_t at = 0; at < strip->count;) {
        qd_runs runs = qd_runs_at(layout, strip->first + at, strip->count - at);
        if (runs.length == 1)
            observe_across(values + at, runs.count, with_sums, observer, runs.unit);
        for (size_t i = 0, unit = runs.unit; runs.length > 1 && i < runs.count; i += runs.length) {
            qd_ahead ahead = qd_ahead_from(strip, at + i);
            size_t count = QD_MIN(runs.length, runs.count - i);
            ISA(qd_observe_run)(values + at + i, count, with_sums, observer, unit++, ahead);
        }
        at += runs.count;
    }
}
