/* Applies the recipe's method, to the values of a strip or to what an observer has seen. */
#include "calibrate/kernels.h"

/* A histogram of this precision is fine enough for the few thousand values of one channel. */
#define LOCAL_PRECISION 6

static qd_range sigma_range(const qd_recipe *recipe, const qd_observer *observer, size_t unit) {
    double count = (double)observer->counts[unit], mean = observer->sums[unit] / count;
    double margin = recipe->sigma * sqrt(fmax(observer->squares[unit] / count - mean * mean, 0));
    return (qd_range){(float)fmax(mean - margin, observer->min[unit]),
                      (float)fmin(mean + margin, observer->max[unit])};
}

static qd_range observed_range(const qd_recipe *recipe, const qd_observer *observer, size_t unit,
                               void *scratch) {
    if (recipe->method == QD_SIGMA)
        return sigma_range(recipe, observer, unit);
    if (recipe->method == QD_MOVING_AVERAGE)
        return (qd_range){observer->average_min[unit], observer->average_max[unit]};
    if (recipe->method != QD_PERCENTILE && recipe->method != QD_ENTROPY)
        return (qd_range){observer->min[unit], observer->max[unit]};
    qd_distribution distribution = qd_distribution_of(observer, unit, scratch);
    return recipe->method == QD_ENTROPY ? qd_entropy_range(&distribution, recipe)
                                        : qd_percentile_range(&distribution, recipe);
}

static void fit_observed(const qd_recipe *recipe, const qd_observer *observer, size_t unit,
                         void *scratch, qd_trials *trials) {
    qd_range range = observed_range(recipe, observer, unit, scratch);
    float low[LANES] = {range.low}, high[LANES] = {range.high};
    ISA(qd_fit_ranges)(recipe, low, high, trials->scales, trials->zero_points);
    if (recipe->scheme->by_mean)
        trials->scales[0] = (float)(observer->magnitudes[unit] / (double)observer->counts[unit]);
    if (recipe->method == QD_MSE && recipe->scheme->is_fp4) {
        ISA(qd_fp4_trials)(recipe, trials->scales[0], trials);
    } else if (recipe->method == QD_MSE) {
        qd_distribution distribution = qd_distribution_of(observer, unit, scratch);
        ISA(qd_search_distribution)(recipe, &distribution, trials);
    }
}

/* Narrows each run's range as percentile, sigma or entropy say. False when out of memory. */
static bool clip_ranges(const qd_recipe *recipe, const float *values, qd_runs runs, float *low,
                        float *high) {
    int precision = recipe->method == QD_ENTROPY ? LOCAL_PRECISION : QD_NO_HISTOGRAM;
    qd_observer observer = {0};
    qd_error error;
    void *scratch = malloc(qd_distribution_bytes(precision));
    bool ok = scratch && qd_observer_init(&observer, 1, precision, &error);
    for (size_t at = 0; ok && at < runs.count; at += runs.length) {
        size_t count = QD_MIN(runs.length, runs.count - at);
        qd_range range;
        if (recipe->method == QD_PERCENTILE) {
            range = ISA(qd_percentile_of)(recipe, values + at, count);
        } else {
            qd_observer_clear(&observer);
            qd_ahead nowhere = {(uintptr_t)values, 0};
            ISA(qd_observe_run)(values + at, count, qd_needs_sums(recipe), &observer, 0, nowhere);
            range = observed_range(recipe, &observer, 0, scratch);
        }
        *low++ = range.low;
        *high++ = range.high;
    }
    qd_observer_free(&observer);
    free(scratch);
    return ok;
}

static unsigned fit_runs(const qd_layout *layout, const qd_strip *strip, const float *values,
                         size_t at, qd_runs runs) {
    const qd_recipe *recipe = &layout->recipe;
    bool by_mean = recipe->scheme->by_mean, searched = recipe->method == QD_MSE;
    float low[QD_MAX_RUNS], high[QD_MAX_RUNS];
    float *scales = strip->scales + (runs.unit - strip->first_unit);
    int32_t *zero_points = strip->zero_points + (runs.unit - strip->first_unit);
    if (!by_mean || searched) {
        if (!ISA(qd_run_ranges)(values + at, runs, qd_ahead_from(strip, at),
                                recipe->symmetric && !recipe->signs_scales, low, high))
            return QD_FAULT_NONFINITE;
        if (recipe->method != QD_MINMAX && !searched &&
            !clip_ranges(recipe, values + at, runs, low, high))
            return QD_FAULT_MEMORY;
        for (size_t unit = 0; unit * runs.length < runs.count; unit += LANES)
            ISA(qd_fit_ranges)(recipe, low + unit, high + unit, scales + unit, zero_points + unit);
    }
    if (by_mean && !ISA(qd_run_means)(values + at, runs, qd_ahead_from(strip, at), scales))
        return QD_FAULT_NONFINITE;
    if (searched && recipe->scheme->is_fp4)
        ISA(qd_search_fp4_runs)(layout, strip, values, at, runs);
    else if (searched && qd_searches_quickly(layout, strip))
        ISA(qd_search_runs_quickly)(recipe, values + at, runs, low, high, scales, zero_points);
    else if (searched)
        ISA(qd_search_runs)(layout, strip, values, at, runs, low, high);
    if (recipe->scale_dtype != QD_F32)
        ISA(qd_round_scales)(recipe, scales, qd_ceil_div(runs.count, runs.length));
    return 0;
}

unsigned ISA(qd_fit_strip)(const qd_layout *layout, const qd_strip *strip, const float *values) {
    assert(qd_has_grid(layout) && strip->scales && strip->zero_points);
    unsigned faults = 0;
    for (size_t at = 0; at < strip->count && !faults;) {
        qd_runs runs = qd_runs_at(layout, strip->first + at, strip->count - at);
        faults = fit_runs(layout, strip, values, at, runs);
        at += runs.count;
    }
    return faults;
}

const qd_calibrator ISA(qd_calibrator) = {.fit_strip = ISA(qd_fit_strip),
                                          .observe = ISA(qd_observe),
                                          .try_strip = ISA(qd_try_strip),
                                          .fit_observed = fit_observed};
