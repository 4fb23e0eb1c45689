/* What the calibration kernels of one instruction set call in each other. */
#ifndef QD_CALIBRATE_KERNELS_H
#define QD_CALIBRATE_KERNELS_H

#include "calibrate/calibrate.h"
#include "calibrate/distribution.h"
#include "codecs/kernels.h"

unsigned ISA(qd_fit_strip)(const qd_layout *, const qd_strip *, const float *values);

/* Turns sixteen ranges into scales and zero points. A symmetric range counts by its larger end. */
void ISA(qd_fit_ranges)(const qd_recipe *recipe, const float *low, const float *high, float *scales,
                        int32_t *zero_points);

/* For each run: the extremes, widened to hold zero (when symmetric, 0 and the largest magnitude);
 * or the mean magnitude. False if a value is not finite. */
bool ISA(qd_run_ranges)(const float *values, qd_runs runs, qd_ahead ahead, bool symmetric,
                        float *low, float *high);
bool ISA(qd_run_means)(const float *values, qd_runs runs, qd_ahead ahead, float *means);

/* Exact, with linear interpolation between neighbours. */
qd_range ISA(qd_percentile_of)(const qd_recipe *recipe, const float *values, size_t count);

void ISA(qd_observe_run)(const float *values, size_t count, bool with_sums, qd_observer *observer,
                         size_t unit, qd_ahead ahead);
void ISA(qd_observe)(const qd_layout *, const qd_strip *, const float *values, bool with_sums,
                     qd_observer *);

void ISA(qd_try_strip)(const qd_layout *, const qd_strip *, const float *values,
                       const qd_trials *trials, qd_trial_errors *errors);
/* Replaces the scales of runs that begin at value `at` of the strip with those of least error. */
void ISA(qd_search_runs)(const qd_layout *layout, const qd_strip *strip, const float *values,
                         size_t at, qd_runs runs, const float *low, const float *high);
/* The same in under half the time, for the runs that qd_searches_quickly(). */
void ISA(qd_search_runs_quickly)(const qd_recipe *recipe, const float *values, qd_runs runs,
                                 const float *low, const float *high, float *scales,
                                 int32_t *zero_points);
/* With many levels, a short group's error is mostly luck, which only more trials can find. */
QD_INLINE bool qd_searches_quickly(const qd_layout *layout, const qd_strip *strip) {
    const qd_recipe *r = &layout->recipe;
    uint64_t length = r->granularity == QD_PER_GROUP ? r->group_size : layout->run;
    int bits = r->scheme->bits;
    return r->scheme->uses & QD_USES_AFFINE && bits >= 2 && bits <= 8 &&
           !strip->importance.weights && length >= (r->symmetric && bits > 6 ? 512 : 64);
}
/* The same for fp4, whose runs have the scales of minmax. */
void ISA(qd_search_fp4_runs)(const qd_layout *layout, const qd_strip *strip, const float *values,
                             size_t at, qd_runs runs);
/* Scales about that of minmax, which the first and the last lane have. */
void ISA(qd_fp4_trials)(const qd_recipe *recipe, float scale, qd_trials *trials);
/* Starts from the scale in lane 0, and leaves `trials` as fit_observed promises. */
void ISA(qd_search_distribution)(const qd_recipe *recipe, const qd_distribution *distribution,
                                 qd_trials *trials);

#endif
