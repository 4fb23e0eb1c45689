/* method=mse for integers, where all values count alike. Sixteen units are searched at once.
 *
 * A trial rounds a unit under one scale and keeps two sums, from which the best scale for those
 * codes follows, with its error. That refit does the work of many trials. The first stage goes from
 * minmax to the clipping that suits a normal distribution, and two more look about the best. */
#include "calibrate/kernels.h"

/* By bits, from 2: the best clipping of a normal distribution, in standard deviations, and by what
 * share of the scale the second stage looks to either side. */
static const float deviations[] = {1.0f, 1.75f, 2.25f, 2.7f, 3.05f, 3.4f, 3.7f};
static const float reaches[] = {0.3f, 0.2f, 0.13f, 0.09f, 0.07f, 0.05f, 0.04f};

/* A lane for each unit. Sums are in steps of the first scale, so that they stay in range. */
typedef struct search {
    const qd_recipe *recipe;
    const float *values;
    size_t length, count; /* the values of one unit, and of all */
    vf per_first, counts, mean, squares;
    vf scale, zero_point, error; /* the best so far */
} search;

typedef struct grid {
    vf inverse;
    vi low, high; /* the bits of ROUNDER plus the lowest and the highest level */
} grid;

typedef void summer(vf x, const grid *, vf sums[2]);

QD_INLINE void add_moments(vf x, const grid *g, vf sums[2]) {
    vf steps = vf_mul(x, g->inverse);
    sums[0] = vf_fma(steps, steps, sums[0]);
    sums[1] = vf_add(steps, sums[1]);
}

QD_INLINE void add_misses(vf x, const grid *g, vf sums[2]) {
    vf steps = vf_mul(x, g->inverse);
    vi rounded = vi_min(vi_max(vf_bits(vf_add(steps, vf_set(ROUNDER))), g->low), g->high);
    vf miss = vf_sub(steps, vf_sub(vi_as_float(rounded), vf_set(ROUNDER)));
    sums[0] = vf_fma(miss, miss, sums[0]);
    sums[1] = vf_fma(miss, steps, sums[1]);
}

QD_INLINE void sum_units(const search *s, summer *add, vf scale, vf zero_point, vf totals[2]) {
    const qd_scheme *scheme = s->recipe->scheme;
    float inverses[LANES];
    int32_t lows[LANES], highs[LANES];
    vf_store(inverses, vf_div(vf_set(1), scale));
    vf_store(lows, vf_sub(vf_set(ROUNDER + (float)scheme->code_min), zero_point));
    vf_store(highs, vf_sub(vf_set(ROUNDER + (float)scheme->code_max), zero_point));
    vi each[2][LANES];
    for (size_t unit = 0, at = 0; unit < LANES; unit++) {
        grid g = {vf_set(inverses[unit]), vi_set(lows[unit]), vi_set(highs[unit])};
        vf sums[2] = {vf_zero(), vf_zero()};
        size_t end = QD_MIN(at + s->length, s->count);
        for (; at + 2 * LANES <= end; at += 2 * LANES) {
            add(vf_load(s->values + at), &g, sums);
            add(vf_load(s->values + at + LANES), &g, sums);
        }
        for (; at < end; at += LANES)
            add(vf_first(vf_load(s->values + at), end - at), &g, sums);
        at = end;
        each[0][unit] = vf_bits(sums[0]);
        each[1][unit] = vf_bits(sums[1]);
    }
    for (size_t i = 0; i < 2; i++)
        totals[i] = vi_as_float(vi_reduce_each(each[i], vi_add_floats));
}

QD_INLINE vf as_scale(vf scale) {
    return vf_with_sign(vf_clamp(vf_abs(scale), vf_set(FLT_MIN), vf_set(FLT_MAX)), scale);
}

static void try_scale(search *s, vf scale, vf zero_point) {
    vf sums[2];
    scale = as_scale(scale);
    sum_units(s, add_misses, scale, zero_point, sums);
    vf ratio = vf_mul(scale, s->per_first), area = vf_mul(ratio, ratio);
    /* The sums of the misses times the levels, and of the levels' squares. */
    vf product = vf_sub(sums[1], sums[0]),
       levels = vf_sub(vf_sub(vf_div(s->squares, area), sums[1]), product);
    vf stretch = vf_div(product, vf_max(levels, vf_set(1)));
    /* A gain that could be the sums' own rounding does not count, so none is worse than minmax. */
    vf noise = vf_fma(sums[0], vf_set(1e-6f), vf_mul(s->counts, vf_set(1e-7f)));
    stretch = vf_select(vf_less(noise, vf_mul(stretch, product)), stretch, vf_zero());
    vf error = vf_mul(vf_fnma(stretch, product, sums[0]), area);
    vm better = vf_less(vf_fma(noise, area, error), s->error);
    s->error = vf_select(better, error, s->error);
    s->scale = vf_select(better, as_scale(vf_fma(scale, stretch, scale)), s->scale);
    s->zero_point = vf_select(better, zero_point, s->zero_point);
}

static void try_clipping(search *s, vf low, vf high) {
    const qd_recipe *recipe = s->recipe;
    int bits = recipe->scheme->bits, trials = bits > 6 && recipe->symmetric ? 5 : 7;
    vf first = s->scale, zero_point = s->zero_point;
    vf mean = recipe->symmetric ? vf_zero() : s->mean;
    vf variance = vf_fnma(mean, mean, vf_div(s->squares, s->counts));
    vf width = vf_mul(
        vf_sqrt(vf_max(variance, vf_zero())),
        vf_set(deviations[bits - 2] * (recipe->symmetric ? 1 : 1 + 1.4f / (float)(1 << bits))));
    vf at_least = vf_set(1 - fminf(1.5f / (float)(1 << bits), 0.3f));
    vf narrowest = vf_min(vf_div(width, vf_set(recipe->scheme->max_level)), at_least);
    vf last_low = vf_clamp(vf_mul(vf_sub(mean, width), first), vf_mul(low, at_least), vf_zero()),
       last_high = vf_clamp(vf_mul(vf_add(mean, width), first), vf_zero(), vf_mul(high, at_least));
    for (int trial = 0; trial < trials; trial++) {
        float even = (float)trial / (float)(trials - 1);
        vf way = vf_set(bits > 4 ? even * (1 + even) / 2 : even);
        if (recipe->symmetric) {
            try_scale(s, vf_mul(first, vf_fma(vf_sub(narrowest, vf_set(1)), way, vf_set(1))),
                      zero_point);
            continue;
        }
        float lows[LANES], highs[LANES], scales[LANES];
        int32_t zero_points[LANES];
        vf_store(lows, vf_fma(vf_sub(last_low, low), way, low));
        vf_store(highs, vf_fma(vf_sub(last_high, high), way, high));
        ISA(qd_fit_ranges)(recipe, lows, highs, scales, zero_points);
        try_scale(s, vf_load(scales), vi_to_float(vi_load(zero_points)));
    }
}

/* Stretches the best scale about the middle of its range, and moves that by up to `shift` codes. */
static void try_nearby(search *s, int trials, float reach, float shift) {
    const qd_scheme *scheme = s->recipe->scheme;
    vf scale = s->scale, zero_point = s->zero_point, lowest = vf_set((float)scheme->code_min),
       highest = vf_set((float)scheme->code_max);
    float middle = (float)(scheme->code_min + scheme->code_max) / 2;
    for (int trial = 0; trial < trials; trial++) {
        float stretch = 1 + reach * ((float)(2 * trial + 1) / (float)trials - 1);
        vf moved = vf_fma(vf_sub(zero_point, vf_set(middle)), vf_set(1 / stretch),
                          vf_set(middle + shift * (float)((trial + 1) % 3 - 1)));
        try_scale(s, vf_mul(scale, vf_set(stretch)),
                  s->recipe->symmetric ? zero_point : vf_round(vf_clamp(moved, lowest, highest)));
    }
}

void ISA(qd_search_runs_quickly)(const qd_recipe *recipe, const float *values, qd_runs runs,
                                 const float *low, const float *high, float *scales,
                                 int32_t *zero_points) {
    float reach = reaches[recipe->scheme->bits - 2];
    for (size_t unit = 0, at = 0; at < runs.count; unit += LANES, at += LANES * runs.length) {
        search s = {.recipe = recipe,
                    .values = values + at,
                    .length = runs.length,
                    .count = QD_MIN(runs.count - at, LANES * runs.length),
                    .scale = vf_load(scales + unit),
                    .zero_point = vi_to_float(vi_load(zero_points + unit)),
                    .error = vf_set(INFINITY)};
        vf moments[2];
        sum_units(&s, add_moments, s.scale, s.zero_point, moments);
        s.per_first = vf_div(vf_set(1), s.scale);
        s.squares = moments[0];
        s.counts = vf_clamp(vf_fnma(vi_to_float(vi_lane_numbers()), vf_set((float)s.length),
                                    vf_set((float)s.count)),
                            vf_set(1), vf_set((float)s.length));
        s.mean = vf_div(moments[1], s.counts);
        try_clipping(&s, vf_load(low + unit), vf_load(high + unit));
        try_nearby(&s, recipe->symmetric ? 12 : 18, reach,
                   fmaxf(0.8f, 0.3f * reach * (float)(1 << recipe->scheme->bits)));
        try_nearby(&s, recipe->symmetric ? 2 : 4, reach * (recipe->symmetric ? 0.1f : 0.25f), 0);
        vf_store(scales + unit, s.scale);
        vi_store(zero_points + unit, vf_to_int(s.zero_point));
    }
}
