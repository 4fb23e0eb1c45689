#include "calibrate/calibrate.h"

/* Errors are summed partly in f32, so a smaller gain than this may be none. */
#define CLEARLY_LESS (1 - 2e-5)

size_t qd_best_trial(const qd_trial_errors *errors) {
    size_t best = QD_TRIALS - 1;
    double least = errors->of[best] * CLEARLY_LESS;
    for (size_t lane = 0; lane < QD_TRIALS - 1; lane++) {
        if (errors->of[lane] < least) {
            least = errors->of[lane];
            best = lane;
        }
    }
    return best;
}

bool qd_needs_histogram(const qd_recipe *recipe) {
    return recipe->method == QD_PERCENTILE || recipe->method == QD_MSE ||
           recipe->method == QD_ENTROPY;
}

bool qd_needs_sums(const qd_recipe *recipe) {
    return recipe->method == QD_SIGMA || recipe->scheme->by_mean;
}
