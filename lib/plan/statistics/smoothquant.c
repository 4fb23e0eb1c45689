#include "plan/statistics/smoothquant.h"

#include "core/portable_math.h"

static int by_size(const void *left, const void *right) {
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

/* It may reorder them. An unused channel is minus infinity, and counts only for the median. */
static double typical_of(const qd_smoothing_rule *rule, float *octaves, size_t count) {
    if (rule->typical == QD_MEDIAN) {
        qsort(octaves, count, sizeof *octaves, by_size);
        return octaves[count / 2];
    }
    double sum = 0, used = 0;
    for (size_t i = 0; i < count; i++) {
        sum += isfinite(octaves[i]) ? octaves[i] : 0;
        used += isfinite(octaves[i]) != 0;
    }
    return sum / used;
}

bool qd_smoothing_factors(const qd_smoothing_rule *rule, const qd_statistics *inputs,
                          const float *weight_peaks, float *factors, qd_error *error) {
    size_t count = inputs->channels;
    float *octaves = qd_allocate(2 * count, sizeof *octaves, error);
    if (!octaves)
        return false;
    for (size_t i = 0; i < count; i++) {
        float x = inputs->peaks[i], w = weight_peaks ? weight_peaks[i] : 1;
        octaves[i] = octaves[count + i] =
            x > 0 && w > 0 && isfinite(x)
                ? (float)((rule->input_power * qd_log(x) - rule->weight_power * qd_log(w)) *
                          M_LOG2E)
                : -INFINITY;
    }
    double typical = typical_of(rule, octaves + count, count);
    for (size_t i = 0; i < count; i++) {
        double shift = octaves[i] - typical;
        shift = isfinite(shift) ? fmin(fmax(shift, rule->least), rule->most) : 0;
        factors[i] =
            rule->whole_octaves ? ldexpf(1, (int)lrint(shift)) : (float)qd_exp(shift * M_LN2);
    }
    free(octaves);
    return true;
}
