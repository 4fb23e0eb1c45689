/* The ranges and means of runs that are in memory, and the scales for ranges, sixteen at a time.
 *
 * Extremes are taken on the bits. As signed integers, floats above zero are in order; as unsigned
 * ones, those below zero are in order of magnitude. Either way NaN and infinity come out on top,
 * so the same pass finds them. */
#include "calibrate/kernels.h"

/* Groups of this size are common, and so short that a loop would cost as much as reading them. */
#define SHORT_RUN (4 * LANES)

QD_INLINE vi reduce_run(const float *values, size_t count, vi (*map)(vf), vi_combine combine,
                        qd_ahead ahead) {
    vi total = vi_set(0);
    size_t i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES) {
        const float *x = values + i;
        qd_fetch(ahead, i);
        qd_fetch(ahead, i + 2 * LANES);
        vi front = combine(map(vf_load(x)), map(vf_load(x + LANES)));
        vi back = combine(map(vf_load(x + 2 * LANES)), map(vf_load(x + 3 * LANES)));
        total = combine(total, combine(front, back));
    }
    for (; i + LANES <= count; i += LANES)
        total = combine(total, map(vf_load(values + i)));
    return i < count ? combine(total, map(vf_first(vf_load(values + i), count - i))) : total;
}

/* Fills `results` up to a multiple of sixteen. Returns whether they are all finite. */
QD_INLINE bool reduce_runs(const float *values, qd_runs runs, vi (*map)(vf), vi_combine combine,
                           qd_ahead ahead, float *results) {
    unsigned nonfinite = 0;
    for (size_t at = 0; at < runs.count; results += LANES) {
        vi totals[LANES];
        size_t k = 0;
        if (runs.length == SHORT_RUN && runs.count - at >= LANES * SHORT_RUN) {
            QD_UNROLL
            for (; k < LANES; k++, at += SHORT_RUN)
                totals[k] =
                    reduce_run(values + at, SHORT_RUN, map, combine, qd_ahead_by(ahead, at));
        }
        for (; k < LANES && at < runs.count; k++, at += runs.length)
            totals[k] = reduce_run(values + at, QD_MIN(runs.length, runs.count - at), map, combine,
                                   qd_ahead_by(ahead, at));
        vf result;
        if (k == 1) {
            result = vf_set(vi_reduce(totals[0], combine));
        } else {
            for (; k < LANES; k++)
                totals[k] = vi_set(0);
            result = vi_as_float(vi_reduce_each(totals, combine));
        }
        nonfinite |= vf_nonfinite_lanes(result);
        vf_store(results, result);
    }
    return !nonfinite;
}

bool ISA(qd_run_ranges)(const float *values, qd_runs runs, qd_ahead ahead, bool symmetric,
                        float *low, float *high) {
    assert(runs.length >= 1 && runs.count <= runs.length * QD_MAX_RUNS);
    bool finite = symmetric ? reduce_runs(values, runs, vf_magnitude, vi_max, ahead, high)
                            : reduce_runs(values, runs, vf_bits, vi_max, ahead, high) &&
                                  reduce_runs(values, runs, vf_bits, vi_max_unsigned, ahead, low);
    for (size_t unit = 0; finite && unit * runs.length < runs.count; unit += LANES)
        vf_store(low + unit, symmetric ? vf_zero() : vf_min(vf_load(low + unit), vf_zero()));
    return finite;
}

static float long_mean(const float *values, size_t count, qd_ahead ahead) {
    double sum = 0;
    for (size_t i = 0; i < count; i += QD_PARTIAL_VALUES) {
        vi partial = reduce_run(values + i, QD_MIN(QD_PARTIAL_VALUES, count - i), vf_magnitude,
                                vi_add_floats, qd_ahead_by(ahead, i));
        sum += vi_reduce(partial, vi_add_floats);
    }
    if (!isfinite(sum)) { /* the values may be finite all the same */
        sum = 0;
        for (size_t i = 0; i < count; i++)
            sum += fabsf(values[i]);
    }
    return (float)(sum / (double)count);
}

bool ISA(qd_run_means)(const float *values, qd_runs runs, qd_ahead ahead, float *means) {
    size_t units = qd_ceil_div(runs.count, runs.length);
    assert(units >= 1);
    if (runs.length <= QD_PARTIAL_VALUES &&
        reduce_runs(values, runs, vf_magnitude, vi_add_floats, ahead, means)) {
        float last = means[units - 1] / (float)(runs.count - (units - 1) * runs.length);
        for (size_t unit = 0; unit < units; unit += LANES)
            vf_store(means + unit, vf_div(vf_load(means + unit), vf_set((float)runs.length)));
        means[units - 1] = last;
        return true;
    }
    for (size_t unit = 0, at = 0; unit < units; unit++, at += runs.length) {
        means[unit] =
            long_mean(values + at, QD_MIN(runs.length, runs.count - at), qd_ahead_by(ahead, at));
        if (!isfinite(means[unit]))
            return false;
    }
    return true;
}

/* ---- From ranges to scales ---- */

void ISA(qd_fit_ranges)(const qd_recipe *recipe, const float *low, const float *high, float *scales,
                        int32_t *zero_points) {
    const qd_scheme *scheme = recipe->scheme;
    vf lo = vf_min(vf_load(low), vf_zero()), hi = vf_max(vf_load(high), vf_zero());
    vm empty = vf_equal(lo, hi);
    if (recipe->symmetric) {
        vf steps = vf_set(scheme->max_level + (float)recipe->signs_scales);
        vf scale = vf_max(vf_div(vf_max(vf_negate(lo), hi), steps), vf_set(FLT_MIN));
        if (recipe->signs_scales)
            scale = vf_select(vf_less(vf_negate(lo), hi), vf_negate(scale), scale);
        vf_store(scales, vf_select(empty, vf_set(1), scale));
        vi_store(zero_points, vi_set(qd_symmetric_zero_point(scheme)));
        return;
    }
    float lows[LANES], highs[LANES], steps[LANES];
    vf_store(lows, lo);
    vf_store(highs, hi);
    double intervals = scheme->code_max - scheme->code_min;
    for (size_t lane = 0; lane < LANES; lane++)
        steps[lane] = (float)(((double)highs[lane] - lows[lane]) / intervals);
    vf scale = vf_clamp(vf_load(steps), vf_set(FLT_MIN), vf_set(FLT_MAX));
    vi zero_point = vi_sub(vi_set(scheme->code_min), vf_to_int(vf_div(lo, scale)));
    vf_store(scales, vf_select(empty, vf_set(1), scale));
    vi_store(zero_points,
             vi_select(empty, vi_set(0), vi_min(zero_point, vi_set(scheme->code_max))));
}

/* ---- Percentiles, by bisecting on the bits and counting ---- */

/* Each value is read as (bits & keep) ^ flip: itself, its negative or its magnitude. So the tail
 * that is wanted is always the upper one. */
typedef struct tail {
    const float *values;
    size_t count;
    int32_t keep, flip;
} tail;

static size_t count_above(const tail *t, float limit) {
    size_t above = 0;
    for (size_t i = 0; i < t->count; i += LANES) {
        vf x = vi_as_float(vi_xor(vi_mask(vi_load(t->values + i), t->keep), vi_set(t->flip)));
        unsigned used = first_lanes(t->count - i);
        above += (size_t)__builtin_popcount(vm_bits(vf_less(vf_set(limit), x)) & used);
    }
    return above;
}

/* Keys are in the order of the floats that they stand for. */
static float key_to_float(int64_t key) {
    return key < 0 ? -qd_bits_float((uint32_t)-key) : qd_bits_float((uint32_t)key);
}

/* The value with `rank` values above it. */
static double ranked(const tail *t, size_t rank) {
    int64_t low = -INFINITY_BITS, high = INFINITY_BITS;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (count_above(t, key_to_float(middle)) <= rank)
            high = middle;
        else
            low = middle + 1;
    }
    return key_to_float(low);
}

static float tail_start(tail t, double percentile) {
    double position = (100 - percentile) / 100 * (double)(t.count - 1);
    size_t rank = (size_t)position;
    double outer = ranked(&t, rank), inner = ranked(&t, QD_MIN(rank + 1, t.count - 1));
    return (float)fmax(outer + (inner - outer) * (position - (double)rank), 0);
}

qd_range ISA(qd_percentile_of)(const qd_recipe *recipe, const float *values, size_t count) {
    assert(count >= 1);
    if (recipe->symmetric)
        return (qd_range){0, tail_start((tail){values, count, INT32_MAX, 0}, recipe->percentile)};
    return (qd_range){-tail_start((tail){values, count, -1, SIGN_BIT}, recipe->percentile),
                      tail_start((tail){values, count, -1, 0}, recipe->percentile)};
}
