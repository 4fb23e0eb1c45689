/* Chooses the scales of schemes with a grid. A unit that lies whole in a strip is fitted from its
 * values. Any other unit is first observed, either in a pass of its own or over a calibration's
 * batches, and is then fitted from the observer. */
#ifndef QD_CALIBRATE_CALIBRATE_H
#define QD_CALIBRATE_CALIBRATE_H

#include "calibrate/observer.h"
#include "codecs/strip.h"

enum { QD_TRIALS = 16 };

/* Candidate scales for one unit. They are tried together, one in each lane. */
typedef struct qd_trials {
    float scales[QD_TRIALS];
    int32_t zero_points[QD_TRIALS];
} qd_trials;

typedef struct qd_trial_errors {
    double of[QD_TRIALS];
} qd_trial_errors;

typedef struct qd_calibrator {
    /* Fills in the strip's scales, as values of the recipe's `scale_dtype`, and returns faults. The
     * strip holds its units whole. */
    unsigned (*fit_strip)(const qd_layout *, const qd_strip *, const float *values);

    /* Both take finite values. `observe` keeps the sums only `with_sums`. */
    void (*observe)(const qd_layout *, const qd_strip *, const float *values, bool with_sums,
                    qd_observer *);
    /* Adds each unit's real squared error under each of its trials. */
    void (*try_strip)(const qd_layout *, const qd_strip *, const float *values,
                      const qd_trials *trials, qd_trial_errors *errors);

    /* Puts an observed unit's scale in lane 0. For mse, which a histogram can only estimate, the
     * last lane gets the scale of minmax, and the lanes between get the runners-up. `scratch` is
     * of qd_distribution_bytes(). */
    void (*fit_observed)(const qd_recipe *, const qd_observer *, size_t unit, void *scratch,
                         qd_trials *);
} qd_calibrator;

extern const qd_calibrator *const qd_calibrators[QD_ISA_COUNT];

/* Returns the lane with the least error. The last lane holds the scale to beat, and wins unless
 * another is clearly better. */
size_t qd_best_trial(const qd_trial_errors *errors);

bool qd_needs_histogram(const qd_recipe *recipe);
bool qd_needs_sums(const qd_recipe *recipe);

#endif
