/* The search for a vector block's scales. A pass finds a group's nearest words under one scale, and
 * keeps two sums, from which the error of those words under any scale follows. So:
 *
 *   1. Each group makes a few passes, and keeps the words that fit best.
 *   2. Of several d, the one wins whose odd multiples lie nearest to those fits.
 *   3. Each group takes its nearest multiple, and d is refitted to them. */
#include "codecs/codebooks/vector_block.h"

#define LARGEST_F16 65504.0f
#define MIN_F16 0x1p-24f
/* This keeps divisors above zero. It is far smaller than anything an f16 factor can express. */
#define TINY 1e-18f

enum { WIDTH = QD_VECTOR_COLS, FACTOR_TRIALS = 12 };

/* Weighted sums: of the levels' squares, and of their products with the values. */
typedef struct fit {
    vf ll, lx;
    vf shift; /* of the group's levels */
} fit;

/* The sums that move the levels of a fit by a shift. */
typedef struct sums {
    vf ll, lx, l, x, count;
} sums;

QD_INLINE vf scale_of(fit f) { return vf_div(vf_max(f.lx, vf_zero()), vf_add(f.ll, vf_set(TINY))); }

/* Adds levels to a fit, with the shift that suits them better under `scale`. */
QD_INLINE void add_shifted(fit *f, sums s, vf scale) {
    f->shift = vf_with_sign(vf_set(SHIFT), vf_fnma(scale, s.l, s.x));
    f->ll = vf_add(f->ll, vf_fma(f->shift, vf_fma(f->shift, s.count, vf_add(s.l, s.l)), s.ll));
    f->lx = vf_add(f->lx, vf_fma(f->shift, s.x, s.lx));
}

static fit make_pass(const qd_vector_block *t, const vf *x, const vf *weight, vf scale, vf shift) {
    vf inverse = vf_inverse(vf_select(vf_less(scale, vf_set(TINY)), vf_zero(), scale));
    fit f = {0};
    sums s = {0};
    for (size_t at = 0; at < t->group_values; at += WIDTH) {
        vf scaled[WIDTH], levels[WIDTH];
        for (size_t i = 0; i < WIDTH; i++)
            scaled[i] = vf_fma(x[at + i], inverse, vf_negate(shift));
        qd_vector vector;
        ISA(qd_nearest_vector)(t, scaled, weight + at, &vector, levels);
        for (size_t i = 0; i < WIDTH; i++) {
            vf weighted = vf_mul(levels[i], weight[at + i]);
            s.ll = vf_fma(weighted, levels[i], s.ll);
            s.lx = vf_fma(weighted, x[at + i], s.lx);
            s.l = vf_add(s.l, weighted);
            s.x = vf_fma(weight[at + i], x[at + i], s.x);
            s.count = vf_add(s.count, weight[at + i]);
        }
        if (t->signs == QD_VECTOR_SHIFT) {
            add_shifted(&f, s, scale);
            s = (sums){0};
        }
    }
    if (t->signs == QD_GROUP_SHIFT)
        add_shifted(&f, s, scale);
    return qd_is_shifted(t) ? f : (fit){s.ll, s.lx, vf_zero()};
}

static vf first_scale(const qd_vector_block *t, const vf *x, const vf *weight) {
    vf squares = vf_zero(), count = vf_set(TINY), largest = vf_zero();
    for (size_t i = 0; i < t->group_values; i++) {
        squares = vf_fma(vf_mul(x[i], weight[i]), x[i], squares);
        count = vf_add(count, weight[i]);
        largest = vf_max(largest, vf_abs(x[i]));
    }
    return vf_fma(vf_sqrt(vf_div(squares, count)), vf_set(t->of_rms),
                  vf_mul(largest, vf_set(t->of_largest)));
}

static fit fit_group(const qd_vector_block *t, const vf *x, const vf *weight) {
    fit best = make_pass(t, x, weight, first_scale(t, x, weight), vf_zero());
    for (const float *stretch = t->stretches; *stretch != 0; stretch++) {
        vf scale = scale_of(best);
        fit f = make_pass(t, x, weight, vf_mul(scale, vf_set(*stretch)),
                          t->signs == QD_GROUP_SHIFT ? best.shift : vf_zero());
        vm better = vf_less(vf_mul(scale, best.lx), vf_mul(scale_of(f), f.lx));
        best = (fit){vf_select(better, f.ll, best.ll), vf_select(better, f.lx, best.lx),
                     vf_select(better, f.shift, best.shift)};
    }
    return best;
}

/* ---- d and k. Here a step is twice d, so that a scale is k + 1/2 steps. ---- */

QD_INLINE vf nearest_k(const qd_vector_block *t, vf scale, vf per_step) {
    return vf_round(
        vf_clamp(vf_fma(scale, per_step, vf_set(-0.5f)), vf_zero(), vf_set((float)t->max_k)));
}

/* A factor is zero only where even the smallest f16 would be far too large. */
QD_INLINE vf as_factor(vf d) {
    vf least = vf_select(vf_less(d, vf_set(MIN_F16 / 16)), vf_zero(), vf_set(MIN_F16));
    return vf_round_f16(vf_clamp(d, least, vf_set(LARGEST_F16)));
}

static vf choose_step(const qd_vector_block *t, const fit *fits, const vf *scales, size_t groups) {
    vf largest = vf_zero(), best = vf_zero(), min_error = vf_set(INFINITY);
    for (size_t g = 0; g < groups; g++)
        largest = vf_max(largest, scales[g]);
    for (int trial = 0; trial < FACTOR_TRIALS; trial++) {
        float top = ((float)t->max_k + 0.5f) * (1.04f - 0.02f * (float)trial);
        vf step = vf_mul(as_factor(vf_mul(largest, vf_set(1 / (2 * top)))), vf_set(2)),
           per_step = vf_inverse(step), error = vf_zero();
        for (size_t g = 0; g < groups; g++) {
            vf miss =
                vf_fnma(vf_add(nearest_k(t, scales[g], per_step), vf_set(0.5f)), step, scales[g]);
            error = vf_fma(vf_mul(miss, fits[g].ll), miss, error);
        }
        best = vf_select(vf_less(error, min_error), step, best);
        min_error = vf_min(error, min_error);
    }
    return best;
}

unsigned ISA(qd_fit_vector_block)(const qd_block_format *format, const qd_layout *layout,
                                  const qd_block_values *v, vi *items) {
    (void)layout;
    const qd_vector_block *t = format->vectors;
    size_t groups = MAX_BLOCK_VALUES / t->group_values;
    float top = qd_plan_of(t)->levels[qd_level_count(qd_plan_of(t)->width) - 1];
    if (vm_bits(vf_less(vf_set(LARGEST_F16 * (float)t->max_k * top), v->largest)))
        return QD_FAULT_OVERFLOW;

    fit fits[MAX_SUB_BLOCKS], all = {0};
    vf scales[MAX_SUB_BLOCKS];
    for (size_t g = 0; g < groups; g++) {
        fits[g] = fit_group(t, v->x + g * t->group_values, v->weight + g * t->group_values);
        scales[g] = scale_of(fits[g]);
    }
    vf per_step = vf_inverse(choose_step(t, fits, scales, groups));
    for (size_t g = 0; g < groups; g++) {
        vf k = nearest_k(t, scales[g], per_step), multiple = vf_fma(k, vf_set(2), vf_set(1));
        items[SUB_SCALES + g] = vf_truncate(k);
        items[SUB_MINIMUMS + g] = vi_shr(vf_sign(fits[g].shift), 31);
        all.ll = vf_fma(vf_mul(multiple, multiple), fits[g].ll, all.ll);
        all.lx = vf_fma(multiple, fits[g].lx, all.lx);
    }
    vf d = as_factor(scale_of(all));
    items[FACTORS] = vf_to_f16_bits(d);
    return vm_bits(vf_equal(d, vf_zero())) & vm_bits(vf_less(vf_zero(), v->largest))
               ? QD_FAULT_UNDERFLOW
               : 0;
}

unsigned ISA(qd_encode_vector_block)(const qd_block_format *format, const qd_layout *layout,
                                     const qd_block_values *v, vi *items) {
    unsigned faults = ISA(qd_fit_vector_block)(format, layout, v, items);
    size_t size = format->vectors->group_values;
    for (size_t at = 0; at < MAX_BLOCK_VALUES && !(faults & QD_FATAL_FAULTS); at += size) {
        qd_group_scale s;
        vf decoded[WIDTH];
        ISA(qd_read_vector_group)(format, layout, items, at / size, &s);
        for (size_t i = at; i < at + size; i += WIDTH)
            ISA(qd_vector_block_steps)
                .round_vector(layout, &s, v->x + i, v->weight + i, items + CODES + i, decoded);
    }
    return faults;
}
