/* The search for a lattice's scales. One pass rounds a sub-block to levels and keeps three sums,
 * from which the error of those levels under any scale and minimum follows in closed form. So:
 *
 *   1. Each sub-block is rounded from a few starts, and keeps the levels that fit best.
 *   2. Of several d and dmin, the pair wins whose multiples lie nearest to those fits.
 *   3. Each sub-block takes its nearest multiples.
 *   4. d and dmin are refitted to the levels, and every value takes its nearest level. */
#include "codecs/lattice.h"

#define LARGEST_F16 65504.0f
#define MIN_F16 0x1p-24f
/* Keeps quotients finite. It is far below all that an f16 factor can show. */
#define TINY 1e-18f
/* Adding this rounds to a whole number, which is then in the low bits. */
#define ROUNDER 0x1.8p23f
/* Factors tried, times the sub-blocks. Each brings the largest multiple 0.4 nearer to zero. */
#define FACTOR_TRIALS 96

const float ISA(qd_uneven_levels)[LANES] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                            1,    13,   25,  38,  53,  69,  89,  113};

/* Sixteen cells of width 12.5 from -106.5, each with at most one boundary between uneven levels. */
static const float boundaries[LANES] = {-115.5f, -93.5f, -74, -57,   -50,   -42, -28.5f, -16,
                                        -4.5f,   7,      19,  31.5f, 45.5f, 61,  79,     101};
static const float levels_below[LANES] = {-127, -104, -83, -65, -49, -49, -35, -22,
                                          -10,  1,    13,  25,  38,  53,  69,  89};
static const float levels_above[LANES] = {-104, -83, -65, -49, -49, -35, -22, -10,
                                          1,    13,  25,  38,  53,  69,  89,  113};
static const float codes_below[LANES] = {0, 1, 2, 3, 4, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14};
static const float codes_above[LANES] = {1, 2, 3, 4, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

/* ---- Rounding: level = nearest(x * inverse + offset) ---- */

typedef struct rounding {
    vf inverse, offset;
} rounding;

/* Floats of one sign are ordered as their bits are, and integers leave the float units free. */
QD_INLINE vf clamp_positive(vf a, float low, float high) {
    return vi_as_float(vi_min(vi_max(vf_bits(a), vf_bits(vf_set(low))), vf_bits(vf_set(high))));
}

QD_INLINE vf offset_level(const qd_lattice *t, vf x, rounding r) {
    return vf_round(clamp_positive(vf_fma(x, r.inverse, r.offset), 0, t->highest));
}

QD_INLINE vf even_level(const qd_lattice *t, vf x, rounding r) {
    return vf_sub(clamp_positive(vf_fma(x, r.inverse, vf_set(ROUNDER)), ROUNDER + t->lowest,
                                 ROUNDER + t->highest),
                  vf_set(ROUNDER));
}

QD_INLINE vf look_up(vf scaled, const float *below, const float *above) {
    vi cell = vf_truncate(clamp_positive(vf_fma(scaled, vf_set(0.08f), vf_set(8.52f)), 0, 15));
    return vf_select(vf_less(scaled, vf_lookup(boundaries, cell)), vf_lookup(below, cell),
                     vf_lookup(above, cell));
}

QD_INLINE vf uneven_level(const qd_lattice *t, vf x, rounding r) {
    (void)t;
    return look_up(vf_mul(x, r.inverse), levels_below, levels_above);
}

QD_INLINE rounding rounding_for(vf scale, vf minimum) {
    vf inverse = vf_inverse(scale);
    return (rounding){inverse, vf_mul(minimum, inverse)};
}

/* ---- Sums. All are weighted. ---- */

typedef struct sums {
    vf l, ll, lx; /* of the levels, their squares, and their products with the values */
} sums;

typedef struct sub {
    const vf *x, *weight;
    vf count, per_count, total; /* of the weights, and of the values */
    vf low, per_reach;
    sums best;
    vf gain, scale; /* of the free fit to `best` */
    vf k, j;
} sub;

/* Two roundings at once share their loads, and neither waits for its own sums. */
QD_INLINE void sum_with(vf (*level)(const qd_lattice *, vf, rounding), const qd_lattice *t,
                        const sub *s, const rounding r[2], sums all[2]) {
    all[0] = all[1] = (sums){vf_zero(), vf_zero(), vf_zero()};
    for (size_t at = 0; at < t->sub_values; at += 4) {
        QD_UNROLL
        for (size_t i = 0; i < 8; i++) {
            vf x = s->x[at + i / 2], l = level(t, x, r[i % 2]),
               weighted = vf_mul(l, s->weight[at + i / 2]);
            sums *to = &all[i % 2];
            if (level == offset_level)
                to->l = vf_add(to->l, weighted);
            to->ll = vf_fma(weighted, l, to->ll);
            to->lx = vf_fma(weighted, x, to->lx);
        }
    }
}

QD_INLINE void sum_up(const qd_lattice *t, const sub *s, const rounding r[2], sums all[2]) {
    if (t->has_minimum)
        sum_with(offset_level, t, s, r, all);
    else if (t->uneven)
        sum_with(uneven_level, t, s, r, all);
    else
        sum_with(even_level, t, s, r, all);
}

QD_INLINE sums better_of(vm better, sums yes, sums no) {
    return (sums){vf_select(better, yes.l, no.l), vf_select(better, yes.ll, no.ll),
                  vf_select(better, yes.lx, no.lx)};
}

/* The best scale is `covariance / variance`, and it takes `covariance * scale` off the error. */
typedef struct spread {
    vf variance, covariance;
} spread;

QD_INLINE spread spread_of(const sub *s, sums a) {
    vf mean = vf_mul(a.l, s->per_count);
    /* The floor is above what rounding leaves where all levels are equal. */
    return (spread){vf_max(vf_fnma(mean, a.l, a.ll), vf_fma(a.ll, vf_set(1e-5f), vf_set(TINY))),
                    vf_fnma(mean, s->total, a.lx)};
}

/* What the best fit to some levels takes off the error. A minimum cannot be negative. */
QD_INLINE vf gain_of(const qd_lattice *t, const sub *s, sums a) {
    spread p = spread_of(s, a);
    if (!t->has_minimum)
        return vf_div(vf_mul(p.covariance, p.covariance), p.variance);
    vm pinned = vf_less(vf_mul(p.covariance, a.l), vf_mul(s->total, p.variance));
    vf product = vf_select(pinned, a.lx, p.covariance),
       of_mean = vf_mul(vf_mul(s->total, s->total), s->per_count);
    return vf_add(
        vf_div(vf_mul(product, product), vf_select(pinned, vf_add(a.ll, vf_set(TINY)), p.variance)),
        vf_select(pinned, vf_zero(), of_mean));
}

QD_INLINE vf minimum_for(const sub *s, sums a, vf scale) {
    return vf_mul(vf_fma(scale, a.l, vf_negate(s->total)), s->per_count);
}

QD_INLINE vf scale_for(sums a, vf minimum) {
    return vf_div(vf_fma(minimum, a.l, a.lx), vf_add(a.ll, vf_set(TINY)));
}

/* ---- 1. Free fits ---- */

static void survey(const qd_lattice *t, sub *s) {
    vf low = vf_zero(), high = s->x[0], count = vf_set(TINY), total = vf_zero();
    for (size_t i = 0; i < t->sub_values; i++) {
        low = vf_min(low, s->x[i]);
        high = vf_max(high, s->x[i]);
        count = vf_add(count, s->weight[i]);
        total = vf_fma(s->weight[i], s->x[i], total);
    }
    vf reach =
        t->has_minimum ? vf_sub(high, low) : vf_select(vf_less(high, vf_negate(low)), low, high);
    s->low = low;
    s->per_reach = vf_inverse(vf_select(vf_less(vf_abs(reach), vf_set(TINY)), vf_zero(), reach));
    s->count = count;
    s->per_count = vf_div(vf_set(1), count);
    s->total = total;
    s->gain = vf_set(-1);
    s->best = (sums){vf_zero(), vf_zero(), vf_zero()};
    s->k = vf_set(1);
    s->j = vf_zero();
}

static void try_starts(const qd_lattice *t, const qd_start starts[2], sub *subs, qd_ahead ahead) {
    for (sub *s = subs; s < subs + t->subs; s++) {
        rounding r[2];
        sums tried[2];
        for (size_t i = 0; ahead.step && i < t->sub_values; i += 2)
            qd_fetch(ahead, ((size_t)(s - subs) * t->sub_values + i) * LANES / 2);
        QD_UNROLL
        for (size_t i = 0; i < 2; i++) {
            r[i].inverse = vf_mul(
                s->per_reach, vf_set(t->has_minimum ? t->highest + starts[i].low + starts[i].high
                                                    : starts[i].low));
            r[i].offset = vf_fnma(s->low, r[i].inverse, vf_set(-starts[i].low));
        }
        sum_up(t, s, r, tried);
        QD_UNROLL
        for (size_t i = 0; i < 2; i++) {
            vf gain = gain_of(t, s, tried[i]);
            s->best = better_of(vf_less(s->gain, gain), tried[i], s->best);
            s->gain = vf_max(gain, s->gain);
        }
    }
}

/* The first two passes fetch the next blocks. */
static void fit_freely(const qd_lattice *t, sub *subs, size_t starts, uintptr_t next) {
    size_t half = t->subs * t->sub_values * LANES / 2 * sizeof(float);
    for (size_t pass = 0; pass < starts / 2; pass++)
        try_starts(t, t->starts + 2 * pass, subs,
                   (qd_ahead){next + pass * half, pass < 2 ? sizeof(float) : 0});
    for (sub *s = subs; s < subs + t->subs; s++) {
        spread p = spread_of(s, s->best);
        s->scale = scale_for(
            s->best,
            t->has_minimum
                ? vf_max(minimum_for(s, s->best, vf_div(p.covariance, p.variance)), vf_zero())
                : vf_zero());
    }
}

/* ---- 2. Factors ---- */

QD_INLINE vf as_factor(vf a) {
    return vf_round_f16(vf_clamp(a, vf_set(-LARGEST_F16), vf_set(LARGEST_F16)));
}

QD_INLINE vf nearest_multiple(vf a, vf inverse, int32_t least, int32_t most) {
    return vf_round(vf_clamp(vf_mul(a, inverse), vf_set((float)least), vf_set((float)most)));
}

/* The factor whose multiples miss the `wanted` least. A miss costs its square times `cost`. */
static vf choose_factor(const qd_lattice *t, const vf *wanted, const vf *cost) {
    vf extreme = vf_zero(), best = vf_zero(), least = vf_set(INFINITY);
    for (size_t i = 0; i < t->subs; i++)
        extreme = vf_select(vf_less(vf_abs(extreme), vf_abs(wanted[i])), wanted[i], extreme);
    /* Each trial is at least the next f16, as subnormals lie far apart. The least of them is better
     * than none while one multiple of it shows. */
    vf step = vf_select(vf_less(vf_abs(extreme), vf_set(MIN_F16 / 2)), vf_zero(), vf_set(MIN_F16)),
       factor = vf_zero();
    for (int trial = 0; trial < FACTOR_TRIALS / (int)t->subs; trial++) {
        float end = (float)(t->least_k ? t->least_k : t->most_k),
              top = end + copysignf(1, end) * 0.4f * (0.5f - (float)trial);
        vf exact = vf_mul(extreme, vf_set(1 / top));
        factor =
            as_factor(vf_with_sign(vf_max(vf_abs(exact), vf_add(vf_abs(factor), step)), exact));
        vf inverse = vf_inverse(factor), error = vf_zero();
        for (size_t i = 0; i < t->subs; i++) {
            vf miss = vf_fnma(nearest_multiple(wanted[i], inverse, t->least_k, t->most_k), factor,
                              wanted[i]);
            error = vf_fma(vf_mul(miss, cost[i]), miss, error);
        }
        best = vf_select(vf_less(error, least), factor, best);
        least = vf_min(error, least);
    }
    return best;
}

typedef struct factors {
    vf d, dmin, per_d, per_dmin;
} factors;

static factors choose_factors(const qd_lattice *t, const sub *subs) {
    vf wanted[MAX_SUBS] = {0}, cost[MAX_SUBS] = {0};
    for (size_t i = 0; i < t->subs; i++) {
        wanted[i] = subs[i].scale;
        cost[i] = spread_of(&subs[i], subs[i].best).variance;
    }
    factors f = {choose_factor(t, wanted, cost), vf_zero(), vf_zero(), vf_zero()};
    f.per_d = vf_inverse(f.d);
    if (!t->has_minimum)
        return f;
    for (size_t i = 0; i < t->subs; i++) {
        vf scale = vf_mul(f.d, nearest_multiple(subs[i].scale, f.per_d, 0, t->most_k));
        wanted[i] = vf_max(minimum_for(&subs[i], subs[i].best, scale), vf_zero());
        cost[i] = subs[i].count;
    }
    f.dmin = choose_factor(t, wanted, cost);
    f.per_dmin = vf_inverse(f.dmin);
    return f;
}

/* ---- 3. Multiples ---- */

static void fit_multiples(const qd_lattice *t, sub *subs, const factors *f) {
    for (sub *s = subs; s < subs + t->subs; s++) {
        s->k = nearest_multiple(s->scale, f->per_d, t->least_k, t->most_k);
        if (t->has_minimum) {
            s->j = nearest_multiple(minimum_for(s, s->best, vf_mul(s->k, f->d)), f->per_dmin, 0,
                                    t->most_k);
            s->k =
                nearest_multiple(scale_for(s->best, vf_mul(s->j, f->dmin)), f->per_d, 0, t->most_k);
        }
    }
}

/* ---- 4. The result ---- */

static void refit_factors(const qd_lattice *t, const sub *subs, factors *f) {
    vf kk = vf_set(TINY), jj = kk, kj = vf_zero(), kx = kj, jx = kj;
    for (const sub *s = subs; s < subs + t->subs; s++) {
        kk = vf_fma(vf_mul(s->k, s->k), s->best.ll, kk);
        jj = vf_fma(vf_mul(s->j, s->j), s->count, jj);
        kj = vf_fma(vf_mul(s->k, s->j), s->best.l, kj);
        kx = vf_fma(s->k, s->best.lx, kx);
        jx = vf_fma(s->j, s->total, jx);
    }
    vf ratio = vf_div(kj, jj), rest = vf_fnma(ratio, kj, kk);
    vf d = as_factor(vf_div(vf_fnma(ratio, jx, kx), rest));
    f->d = vf_select(vf_less(vf_mul(kk, vf_set(1e-3f)), rest), d, f->d);
    f->dmin = t->has_minimum ? as_factor(vf_div(vf_fma(f->d, kj, vf_negate(jx)), jj)) : vf_zero();
}

static void write_codes(const qd_lattice *t, const sub *s, rounding r, vi *codes) {
    for (size_t i = 0; i < t->sub_values; i++)
        codes[i] =
            vf_truncate(t->has_minimum ? offset_level(t, s->x[i], r)
                        : t->uneven ? look_up(vf_mul(s->x[i], r.inverse), codes_below, codes_above)
                                    : vf_sub(even_level(t, s->x[i], r), vf_set(t->lowest)));
}

unsigned ISA(qd_search_lattice)(const qd_lane_format *format, const qd_layout *layout,
                                const qd_lane_values *v, vi *items) {
    (void)layout;
    const qd_lattice *t = format->lattice;
    float reach = LARGEST_F16 * (float)t->most_k * (t->has_minimum ? 1 : t->highest);
    if (vm_bits(vf_less(vf_set(reach), v->largest)))
        return QD_FAULT_OVERFLOW;

    sub subs[MAX_SUBS];
    for (size_t i = 0; i < t->subs; i++) {
        subs[i].x = v->x + i * t->sub_values;
        subs[i].weight = v->weight + i * t->sub_values;
        survey(t, &subs[i]);
    }
    fit_freely(t, subs, v->thorough ? t->start_count : t->usual_starts, v->next);
    factors f = {as_factor(subs->scale), vf_zero(), vf_zero(), vf_zero()};
    if (t->subs > 1) {
        f = choose_factors(t, subs);
        fit_multiples(t, subs, &f);
        refit_factors(t, subs, &f);
    }
    for (size_t i = 0; i < t->subs; i++) {
        write_codes(t, &subs[i], rounding_for(vf_mul(subs[i].k, f.d), vf_mul(subs[i].j, f.dmin)),
                    items + i * t->sub_values);
        items[SUB_SCALES + i] = vi_mask(vi_add(vf_truncate(subs[i].k), vi_set(t->k_bias)), 255);
        items[SUB_MINIMUMS + i] = vf_truncate(subs[i].j);
    }

    items[FACTORS] = vf_to_halves(f.d);
    items[FACTORS + 1] = vf_to_halves(f.dmin);
    unsigned vanished = vm_bits(vf_equal(vf_max(vf_abs(f.d), vf_abs(f.dmin)), vf_zero()));
    return vanished & vm_bits(vf_less(vf_zero(), v->largest)) ? QD_FAULT_UNDERFLOW : 0;
}
