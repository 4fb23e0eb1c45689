/* method=mse: the search for the clipping with least squared error.
 *
 * A round tries sixteen ranges at once, one in each lane, against every value in turn; so it needs
 * no horizontal step and no tail, whatever a unit's length. The first round spans all plausible
 * clippings, and each later one closes in on the best so far. */
#include "calibrate/kernels.h"
#include "codecs/fp4.h"

enum { MAX_ROUNDS = 8, LANE_TERMS = 128 /* summed in f32 before they move to f64 */ };

/* What each round multiplies the best range by. */
typedef struct schedule {
    size_t rounds;
    float low[MAX_ROUNDS][LANES], high[MAX_ROUNDS][LANES];
} schedule;

static float power(float base, size_t exponent) {
    float result = 1;
    while (exponent--)
        result *= base;
    return result;
}

/* A symmetric round is a line of 16 points, an asymmetric one a square of 4 x 4. */
static void plan_rounds(const qd_recipe *recipe, size_t rounds, schedule *s) {
    size_t points = recipe->symmetric ? LANES : 4;
    int bits = recipe->scheme->bits;
    float step = recipe->symmetric ? (bits <= 3   ? 0.22f
                                      : bits <= 5 ? 0.11f
                                                  : 0.05f)
                                   : (bits <= 3   ? 0.33f
                                      : bits <= 5 ? 0.22f
                                                  : 0.12f);
    assert(rounds <= MAX_ROUNDS);
    s->rounds = rounds;
    for (size_t round = 0; round < rounds; round++) {
        float start = round ? 1 / power(sqrtf(1 - step), points - 1) : 1;
        for (size_t lane = 0; lane < LANES; lane++) {
            s->high[round][lane] = start * power(1 - step, lane % points);
            s->low[round][lane] =
                recipe->symmetric ? s->high[round][lane] : start * power(1 - step, lane / points);
        }
        step *= recipe->symmetric ? 0.125f : 0.55f;
    }
}

/* `weights` is NULL or has one for each value. */
static void add_errors(const qd_scheme *scheme, const float *values, const float *weights,
                       size_t count, const qd_trials *trials, qd_trial_errors *errors) {
    vf scale = vf_load(trials->scales), zero_point = vi_to_float(vi_load(trials->zero_points));
    vf inverse = vf_div(vf_set(1), vf_with_sign(vf_max(vf_abs(scale), vf_set(FLT_MIN)), scale));
    vf low = vf_sub(vf_set((float)scheme->code_min), zero_point);
    vf high = vf_sub(vf_set((float)scheme->code_max), zero_point);
    for (size_t at = 0; at < count; at += LANE_TERMS) {
        vf sum = vf_zero(); /* in steps squared, which neither overflow nor vanish */
        for (size_t i = at; i < QD_MIN(at + LANE_TERMS, count); i++) {
            vf x = vf_set(values[i]), steps = vf_mul(x, inverse);
            vf code = scheme->is_fp4 ? qd_fp4_level(qd_fp4_code(steps))
                                     : vf_round(vf_clamp(steps, low, high));
            vf miss = vf_mul(vf_sub(x, vf_mul(code, scale)), inverse);
            sum = vf_fma(weights ? vf_mul(miss, vf_set(weights[i])) : miss, miss, sum);
        }
        float sums[LANES];
        vf_store(sums, sum);
        for (size_t lane = 0; lane < LANES; lane++) {
            double step = QD_MAX(fabsf(trials->scales[lane]), FLT_MIN);
            errors->of[lane] += sums[lane] * step * step;
        }
    }
}

/* The same for values from `at` in the strip, which may span rows. */
static void add_errors_at(const qd_layout *layout, const qd_strip *strip, const float *values,
                          size_t at, size_t count, const qd_trials *trials,
                          qd_trial_errors *errors) {
    for (size_t end = at + count; at < end; at += count) {
        const float *weights = NULL;
        if (strip->importance.weights) {
            weights = qd_weights_at(layout, &strip->importance, strip->first + at);
            count = QD_MIN(end - at, layout->cols - (strip->first + at) % layout->cols);
        }
        add_errors(layout->recipe.scheme, values + at, weights, count, trials, errors);
    }
}

void ISA(qd_try_strip)(const qd_layout *layout, const qd_strip *strip, const float *values,
                       const qd_trials *trials, qd_trial_errors *errors) {
    for (size_t at = 0; at < strip->count;) {
        qd_runs runs = qd_runs_at(layout, strip->first + at, strip->count - at);
        for (size_t i = 0, unit = runs.unit; i < runs.count; i += runs.length, unit++)
            add_errors_at(layout, strip, values, at + i, QD_MIN(runs.length, runs.count - i),
                          &trials[unit], &errors[unit]);
        at += runs.count;
    }
}

typedef struct round_of_trials {
    float low[LANES], high[LANES];
    qd_trials trials;
} round_of_trials;

static void start_round(const qd_recipe *recipe, const schedule *s, size_t round, qd_range best,
                        round_of_trials *r) {
    vf_store(r->low, vf_max(vf_mul(vf_set(best.low), vf_load(s->low[round])), vf_set(-FLT_MAX)));
    vf_store(r->high, vf_min(vf_mul(vf_set(best.high), vf_load(s->high[round])), vf_set(FLT_MAX)));
    ISA(qd_fit_ranges)(recipe, r->low, r->high, r->trials.scales, r->trials.zero_points);
}

static void copy_trial(qd_trials *to, size_t to_lane, const qd_trials *from, size_t from_lane) {
    to->scales[to_lane] = from->scales[from_lane];
    to->zero_points[to_lane] = from->zero_points[from_lane];
}

static size_t best_lane(const qd_trial_errors *errors, size_t lanes) {
    size_t best = 0;
    for (size_t lane = 1; lane < lanes; lane++)
        best = errors->of[lane] < errors->of[best] ? lane : best;
    return best;
}

void ISA(qd_search_runs)(const qd_layout *layout, const qd_strip *strip, const float *values,
                         size_t at, qd_runs runs, const float *low, const float *high) {
    const qd_recipe *recipe = &layout->recipe;
    assert(recipe->method == QD_MSE && at + runs.count <= strip->count);
    schedule s;
    plan_rounds(recipe, recipe->symmetric ? 3 : 5, &s);
    float *scale = strip->scales + (runs.unit - strip->first_unit);
    int32_t *zero_point = strip->zero_points + (runs.unit - strip->first_unit);
    for (size_t end = at + runs.count; at < end; at += runs.length, scale++, zero_point++) {
        qd_range range = {*low++, *high++};
        for (size_t round = 0; round < s.rounds && range.low < range.high; round++) {
            round_of_trials r;
            qd_trial_errors errors = {0};
            start_round(recipe, &s, round, range, &r);
            r.trials.scales[LANES - 1] = *scale; /* the best so far is the scale to beat */
            r.trials.zero_points[LANES - 1] = *zero_point;
            add_errors_at(layout, strip, values, at, QD_MIN(runs.length, end - at), &r.trials,
                          &errors);
            size_t best = qd_best_trial(&errors);
            *scale = r.trials.scales[best];
            *zero_point = r.trials.zero_points[best];
            if (round == 0) /* the scale to beat may come from a mean, and have no range */
                best = best_lane(&errors, LANES - 1);
            if (best < LANES - 1)
                range = (qd_range){r.low[best], r.high[best]};
        }
    }
}

/* ---- fp4. Its upper levels lie far apart, so a larger scale is as often best as a smaller. ----
 */

void ISA(qd_fp4_trials)(const qd_recipe *recipe, float scale, qd_trials *trials) {
    static const float stretches[LANES] = {1,     0.76f, 0.81f, 0.86f, 0.9f,  0.95f, 1.05f, 1.11f,
                                           1.18f, 1.25f, 1.32f, 1.39f, 1.46f, 1.53f, 1.62f, 1};
    vf_store(trials->scales,
             vf_clamp(vf_mul(vf_set(scale), vf_load(stretches)), vf_set(FLT_MIN), vf_set(FLT_MAX)));
    vi_store(trials->zero_points, vi_set(0));
    ISA(qd_round_scales)(recipe, trials->scales, LANES);
}

void ISA(qd_search_fp4_runs)(const qd_layout *layout, const qd_strip *strip, const float *values,
                             size_t at, qd_runs runs) {
    float *scale = strip->scales + (runs.unit - strip->first_unit);
    for (size_t end = at + runs.count; at < end; at += runs.length, scale++) {
        qd_trials trials;
        qd_trial_errors errors = {0};
        ISA(qd_fp4_trials)(&layout->recipe, *scale, &trials);
        add_errors_at(layout, strip, values, at, QD_MIN(runs.length, end - at), &trials, &errors);
        *scale = trials.scales[qd_best_trial(&errors)];
    }
}

/* ---- On a histogram, where a trial costs little, and the best few are kept ---- */

typedef struct ranking {
    const qd_recipe *recipe;
    const qd_distribution *distribution;
    qd_trials *trials; /* best first, in all lanes but the last */
    double errors[LANES - 1];
} ranking;

/* Returns whether the trial took the lead. */
static bool rank_trial(ranking *best, float scale, int32_t zero_point) {
    double error = qd_expected_error(best->distribution, best->recipe->scheme, scale, zero_point);
    size_t place = 0;
    while (place < LANES - 1 && !(error <= best->errors[place]))
        place++;
    if (place == LANES - 1 || error == best->errors[place])
        return false;
    for (size_t lane = LANES - 2; lane > place; lane--) {
        copy_trial(best->trials, lane, best->trials, lane - 1);
        best->errors[lane] = best->errors[lane - 1];
    }
    best->errors[place] = error;
    best->trials->scales[place] = scale;
    best->trials->zero_points[place] = zero_point;
    return place == 0;
}

/* Near its minimum the error is rough: rounding is luckier at some scales than at their neighbours.
 * A fine histogram shows that, so this tries `steps` scales on either side of the best. */
static void scan_nearby(ranking *best, int steps, float spacing, int32_t shift) {
    const qd_scheme *scheme = best->recipe->scheme;
    float scale = best->trials->scales[0];
    int32_t zero_point = best->trials->zero_points[0] + shift;
    if (zero_point < scheme->code_min || zero_point > scheme->code_max)
        return;
    for (int step = -steps; step <= steps; step++)
        rank_trial(best, fminf(fmaxf(scale * (1 + spacing * (float)step), FLT_MIN), FLT_MAX),
                   zero_point);
}

void ISA(qd_search_distribution)(const qd_recipe *recipe, const qd_distribution *distribution,
                                 qd_trials *trials) {
    enum { MAX_REPEATS = 8 }; /* of the first round, while its best trial is the narrowest range */
    ranking best = {.recipe = recipe, .distribution = distribution, .trials = trials};
    for (size_t lane = 1; lane < LANES; lane++) {
        copy_trial(trials, lane, trials, 0);
        best.errors[lane - 1] = INFINITY;
    }
    qd_range range = {-distribution->extreme[1], distribution->extreme[0]};
    if (range.low == range.high)
        return;
    rank_trial(&best, trials->scales[0], trials->zero_points[0]);
    schedule s;
    plan_rounds(recipe, recipe->symmetric ? 2 : 5, &s);
    for (size_t round = 0, repeats = 0; round < s.rounds; round++) {
        round_of_trials r;
        size_t leader = 0;
        start_round(recipe, &s, round, range, &r);
        for (size_t lane = 0; lane < LANES; lane++) {
            if (rank_trial(&best, r.trials.scales[lane], r.trials.zero_points[lane])) {
                range = (qd_range){r.low[lane], r.high[lane]};
                leader = lane;
            }
        }
        bool at_edge = leader >= LANES - 4 || (!recipe->symmetric && leader % 4 == 3);
        round -= round == 0 && at_edge && repeats++ < MAX_REPEATS;
    }
    if (distribution->precision < qd_histogram_precision(1))
        return;
    /* Skewed values, such as a GELU's, have a local minimum of the error at each zero point. */
    for (int32_t shift = -2; shift <= 2 && !recipe->symmetric; shift++)
        scan_nearby(&best, 12, 0.02f, shift);
    for (int32_t shift = -1; shift <= 1 && !recipe->symmetric; shift++)
        scan_nearby(&best, 8, 2.5e-3f, shift);
    scan_nearby(&best, 40, 5e-4f, 0);
}
