/* The search for a superblock's scales. One pass rounds a sub-block to levels and keeps three sums,
 * from which the error of those levels under any scale and minimum follows in closed form. So:
 *
 *   1. Each sub-block is rounded from a few starts, and keeps the levels that fit best.
 *   2. Of several d and dmin, the pair wins whose multiples lie nearest to those fits.
 *   3. Each sub-block takes its nearest multiples.
 *   4. d and dmin are refitted to the levels under those multiples. */
#include "codecs/superblocks/superblock_levels.h"

#define LARGEST_F16 65504.0f
#define MIN_F16 0x1p-24f
/* This keeps divisors above zero. It is far smaller than anything an f16 factor can express. */
#define TINY 1e-18f
/* This divided by the count of sub-blocks is how many values are tried for a factor. Each trial
 * makes the largest multiple smaller by 0.4. */
#define FACTOR_TRIALS 96

/* ---- Sums. All are weighted. ---- */

typedef struct sums {
    vf l, ll, lx; /* of the levels, their squares, and their products with the values */
} sums;

/* The search's state for one sub-block. */
typedef struct sub {
    const vf *x, *weight;
    vf count, per_count; /* the sum of the weights, and its inverse */
    vf total;            /* the sum of the values */
    vf low, per_range;   /* the lowest value or zero, and the inverse of the range to cover */
    sums best;           /* of the best levels so far */
    vf gain, scale;      /* what the best unquantized scale for them saves, and that scale */
    vf k, j;
} sub;

/* Two roundings go at once: they share their loads, and each hides the latency of the other. */
QD_INLINE void sum_with(vf (*level)(const qd_superblock *, vf, rounding), const qd_superblock *t,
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

QD_INLINE void sum_up(const qd_superblock *t, const sub *s, const rounding r[2], sums all[2]) {
    if (t->has_minimum)
        sum_with(offset_level, t, s, r, all);
    else if (t->has_codebook)
        sum_with(codebook_level, t, s, r, all);
    else
        sum_with(even_level, t, s, r, all);
}

QD_INLINE sums better_of(vm better, sums yes, sums no) {
    return (sums){vf_select(better, yes.l, no.l), vf_select(better, yes.ll, no.ll),
                  vf_select(better, yes.lx, no.lx)};
}

/* The best scale is `covariance / variance`, and it takes `covariance * scale` off the error. */
typedef struct moments {
    vf variance, covariance;
} moments;

QD_INLINE moments moments_of(const sub *s, sums a) {
    vf mean = vf_mul(a.l, s->per_count);
    /* The floor is above what rounding leaves where all levels are equal. */
    return (moments){vf_max(vf_fnma(mean, a.l, a.ll), vf_fma(a.ll, vf_set(1e-5f), vf_set(TINY))),
                     vf_fnma(mean, s->total, a.lx)};
}

/* What the best fit to some levels takes off the error. A minimum cannot be negative. */
QD_INLINE vf gain_of(const qd_superblock *t, const sub *s, sums a) {
    moments p = moments_of(s, a);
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

/* ---- 1. Each sub-block alone, with a scale and a minimum that are not quantized ---- */

static void start_search(const qd_superblock *t, sub *s) {
    vf low = vf_zero(), high = s->x[0], count = vf_set(TINY), total = vf_zero();
    for (size_t i = 0; i < t->sub_values; i++) {
        low = vf_min(low, s->x[i]);
        high = vf_max(high, s->x[i]);
        count = vf_add(count, s->weight[i]);
        total = vf_fma(s->weight[i], s->x[i], total);
    }
    vf range =
        t->has_minimum ? vf_sub(high, low) : vf_select(vf_less(high, vf_negate(low)), low, high);
    s->low = low;
    s->per_range = vf_inverse(vf_select(vf_less(vf_abs(range), vf_set(TINY)), vf_zero(), range));
    s->count = count;
    s->per_count = vf_div(vf_set(1), count);
    s->total = total;
    s->gain = vf_set(-1);
    s->best = (sums){vf_zero(), vf_zero(), vf_zero()};
    s->k = vf_set(1);
    s->j = vf_zero();
}

static void try_starts(const qd_superblock *t, const qd_start starts[2], sub *subs,
                       qd_ahead ahead) {
    for (sub *s = subs; s < subs + t->sub_blocks; s++) {
        rounding r[2];
        sums tried[2];
        for (size_t i = 0; ahead.step && i < t->sub_values; i += 2)
            qd_fetch(ahead, ((size_t)(s - subs) * t->sub_values + i) * LANES / 2);
        QD_UNROLL
        for (size_t i = 0; i < 2; i++) {
            r[i].inverse = vf_mul(
                s->per_range, vf_set(t->has_minimum ? t->max_level + starts[i].low + starts[i].high
                                                    : starts[i].level));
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
static void fit_freely(const qd_superblock *t, sub *subs, size_t starts, uintptr_t next) {
    size_t half = t->sub_blocks * t->sub_values * LANES / 2 * sizeof(float);
    for (size_t pass = 0; pass < starts / 2; pass++)
        try_starts(t, t->starts + 2 * pass, subs,
                   (qd_ahead){next + pass * half, pass < 2 ? sizeof(float) : 0});
    for (sub *s = subs; s < subs + t->sub_blocks; s++) {
        moments p = moments_of(s, s->best);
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

QD_INLINE vf nearest_multiple(vf a, vf inverse, int32_t min, int32_t max) {
    return vf_round(vf_clamp(vf_mul(a, inverse), vf_set((float)min), vf_set((float)max)));
}

/* The factor whose multiples miss the `wanted` least. A miss costs its square times `cost`. */
static vf choose_factor(const qd_superblock *t, const vf *wanted, const vf *cost) {
    vf extreme = vf_zero(), best = vf_zero(), min_error = vf_set(INFINITY);
    for (size_t i = 0; i < t->sub_blocks; i++)
        extreme = vf_select(vf_less(vf_abs(extreme), vf_abs(wanted[i])), wanted[i], extreme);
    /* Subnormal f16 values lie far apart, so each trial is at least one of them above the last.
     * The factor stays zero only where even the smallest f16 would be too large. */
    vf step = vf_select(vf_less(vf_abs(extreme), vf_set(MIN_F16 / 2)), vf_zero(), vf_set(MIN_F16)),
       factor = vf_zero();
    for (int trial = 0; trial < FACTOR_TRIALS / (int)t->sub_blocks; trial++) {
        float end = (float)(t->min_k ? t->min_k : t->max_k),
              top = end + copysignf(1, end) * 0.4f * (0.5f - (float)trial);
        vf exact = vf_mul(extreme, vf_set(1 / top));
        factor =
            as_factor(vf_with_sign(vf_max(vf_abs(exact), vf_add(vf_abs(factor), step)), exact));
        vf inverse = vf_inverse(factor), error = vf_zero();
        for (size_t i = 0; i < t->sub_blocks; i++) {
            vf miss = vf_fnma(nearest_multiple(wanted[i], inverse, t->min_k, t->max_k), factor,
                              wanted[i]);
            error = vf_fma(vf_mul(miss, cost[i]), miss, error);
        }
        best = vf_select(vf_less(error, min_error), factor, best);
        min_error = vf_min(error, min_error);
    }
    return best;
}

typedef struct factors {
    vf d, dmin, per_d, per_dmin;
} factors;

static factors choose_factors(const qd_superblock *t, const sub *subs) {
    vf wanted[MAX_SUB_BLOCKS] = {0}, cost[MAX_SUB_BLOCKS] = {0};
    for (size_t i = 0; i < t->sub_blocks; i++) {
        wanted[i] = subs[i].scale;
        cost[i] = moments_of(&subs[i], subs[i].best).variance;
    }
    factors f = {choose_factor(t, wanted, cost), vf_zero(), vf_zero(), vf_zero()};
    f.per_d = vf_inverse(f.d);
    if (!t->has_minimum)
        return f;
    for (size_t i = 0; i < t->sub_blocks; i++) {
        vf scale = vf_mul(f.d, nearest_multiple(subs[i].scale, f.per_d, 0, t->max_k));
        wanted[i] = vf_max(minimum_for(&subs[i], subs[i].best, scale), vf_zero());
        cost[i] = subs[i].count;
    }
    f.dmin = choose_factor(t, wanted, cost);
    f.per_dmin = vf_inverse(f.dmin);
    return f;
}

/* ---- 3. Multiples ---- */

static void fit_multiples(const qd_superblock *t, sub *subs, const factors *f) {
    for (sub *s = subs; s < subs + t->sub_blocks; s++) {
        s->k = nearest_multiple(s->scale, f->per_d, t->min_k, t->max_k);
        if (t->has_minimum) {
            s->j = nearest_multiple(minimum_for(s, s->best, vf_mul(s->k, f->d)), f->per_dmin, 0,
                                    t->max_k);
            s->k =
                nearest_multiple(scale_for(s->best, vf_mul(s->j, f->dmin)), f->per_d, 0, t->max_k);
        }
    }
}

/* ---- 4. The refit ---- */

static void refit_factors(const qd_superblock *t, const sub *subs, factors *f) {
    vf kk = vf_set(TINY), jj = kk, kj = vf_zero(), kx = kj, jx = kj;
    for (const sub *s = subs; s < subs + t->sub_blocks; s++) {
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

unsigned ISA(qd_fit_superblock)(const qd_block_format *format, const qd_layout *layout,
                                const qd_block_values *v, vi *items) {
    (void)layout;
    const qd_superblock *t = format->superblock;
    assert(t->sub_blocks <= MAX_SUB_BLOCKS && t->sub_values % 4 == 0);
    assert(t->usual_starts >= 4 && t->usual_starts % 2 == 0 && t->start_count % 2 == 0);
    float limit = LARGEST_F16 * (float)t->max_k * (t->has_minimum ? 1 : t->max_level);
    if (vm_bits(vf_less(vf_set(limit), v->largest)))
        return QD_FAULT_OVERFLOW;

    sub subs[MAX_SUB_BLOCKS];
    for (size_t i = 0; i < t->sub_blocks; i++) {
        subs[i].x = v->x + i * t->sub_values;
        subs[i].weight = v->weight + i * t->sub_values;
        start_search(t, &subs[i]);
    }
    fit_freely(t, subs, v->measured ? t->start_count : t->usual_starts, v->next);
    factors f = {as_factor(subs->scale), vf_zero(), vf_zero(), vf_zero()};
    if (t->sub_blocks > 1) {
        f = choose_factors(t, subs);
        fit_multiples(t, subs, &f);
        refit_factors(t, subs, &f);
    }
    for (size_t i = 0; i < t->sub_blocks; i++) {
        items[SUB_SCALES + i] = vi_mask(vi_add(vf_truncate(subs[i].k), vi_set(t->k_bias)), 255);
        items[SUB_MINIMUMS + i] = vf_truncate(subs[i].j);
    }

    items[FACTORS] = vf_to_f16_bits(f.d);
    items[FACTORS + 1] = vf_to_f16_bits(f.dmin);
    unsigned vanished = vm_bits(vf_equal(vf_max(vf_abs(f.d), vf_abs(f.dmin)), vf_zero()));
    return vanished & vm_bits(vf_less(vf_zero(), v->largest)) ? QD_FAULT_UNDERFLOW : 0;
}
