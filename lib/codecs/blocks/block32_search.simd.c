/* The batch is transposed, so that each lane searches for one block and no step is horizontal.
 * From each of several starts the values are rounded to codes, the factors are refitted to those
 * codes by least squares and rounded to f16, and the real error decides. */
#include "codecs/blocks/block32_search.h"

enum { BLOCK = 32 };

typedef struct search {
    vf x[BLOCK], weight[BLOCK], sum, count; /* the sum and the count are weighted */
    vf min_code, max_code;
    bool has_minimum;
    qd_factors best;
    vf min_error;
} search;

QD_INLINE vf nearest_code(const search *s, vf x, vf minimum, vf inverse) {
    return vf_round(vf_clamp(vf_mul(vf_sub(x, minimum), inverse), s->min_code, s->max_code));
}

static vf error_of(const search *s, const qd_factors *f) {
    vf inverse = vf_inverse(f->scale), error = vf_zero();
    for (size_t i = 0; i < BLOCK; i++) {
        vf code = nearest_code(s, s->x[i], f->minimum, inverse);
        vf miss = vf_sub(s->x[i], vf_fma(code, f->scale, f->minimum));
        error = vf_fma(vf_mul(miss, s->weight[i]), miss, error);
    }
    return error;
}

static qd_factors refit(const search *s, const qd_factors *start) {
    vf inverse = vf_inverse(start->scale), codes = vf_zero(), squares = vf_zero(),
       products = vf_zero();
    for (size_t i = 0; i < BLOCK; i++) {
        vf code = nearest_code(s, s->x[i], start->minimum, inverse),
           weighted = vf_mul(code, s->weight[i]);
        codes = vf_add(codes, weighted);
        squares = vf_fma(weighted, code, squares);
        products = vf_fma(weighted, s->x[i], products);
    }
    if (!s->has_minimum)
        return (qd_factors){vf_round_f16(vf_div(products, squares)), vf_zero()};
    vf mean_code = vf_div(codes, s->count);
    vf scale = vf_round_f16(
        vf_div(vf_fnma(mean_code, s->sum, products), vf_fnma(mean_code, codes, squares)));
    return (qd_factors){scale, vf_round_f16(vf_fnma(mean_code, scale, vf_div(s->sum, s->count)))};
}

/* A refit that is not finite has an error that is not either, and so never wins. */
static void try_start(search *s, vf scale, vf minimum) {
    qd_factors fitted = refit(s, &(qd_factors){scale, minimum});
    vf error = error_of(s, &fitted);
    vm better = vf_less(error, vf_mul(s->min_error, vf_set(0.9999f))); /* by more than rounding */
    s->min_error = vf_select(better, error, s->min_error);
    s->best = (qd_factors){vf_select(better, fitted.scale, s->best.scale),
                           vf_select(better, fitted.minimum, s->best.minimum)};
}

static void load_transposed(const float *values, vf columns[BLOCK]) {
    for (size_t half = 0; half < BLOCK; half += LANES) {
        vi square[LANES];
        for (size_t block = 0; block < LANES; block++)
            square[block] = vi_load(values + block * BLOCK + half);
        vi_transpose(square);
        for (size_t i = 0; i < LANES; i++)
            columns[half + i] = vi_as_float(square[i]);
    }
}

void ISA(qd_search_block32)(const qd_scheme *scheme, const float *values, const float *weights,
                            qd_factors *factors) {
    assert(scheme->block_values == BLOCK);
    search s;
    load_transposed(values, s.x);
    if (weights)
        load_transposed(weights, s.weight);
    s.sum = s.count = vf_zero();
    for (size_t i = 0; i < BLOCK; i++) {
        s.weight[i] = weights ? s.weight[i] : vf_set(1);
        s.sum = vf_fma(s.weight[i], s.x[i], s.sum);
        s.count = vf_add(s.count, s.weight[i]);
    }
    s.min_code = vf_set((float)scheme->code_min);
    s.max_code = vf_set((float)scheme->code_max);
    s.has_minimum = scheme->asymmetric;
    s.best = (qd_factors){vf_round_f16(factors->scale), vf_round_f16(factors->minimum)};
    s.min_error = error_of(&s, &s.best);

    /* Each start moves the ends of the range, by fractions of a step. */
    float steps = (float)(s.has_minimum ? scheme->code_max : -scheme->code_min);
    for (int stretch = -4; stretch <= 4; stretch += s.has_minimum ? 2 : 1) {
        float extra = 0.25f * (float)stretch;
        vf scale = vf_mul(factors->scale, vf_set(steps / (steps + extra)));
        if (!s.has_minimum)
            try_start(&s, scale, vf_zero());
        for (int shift = -1; s.has_minimum && shift <= 1; shift++)
            try_start(&s, scale,
                      vf_fma(scale, vf_set(extra / 2 + 0.3f * (float)shift), factors->minimum));
    }
    qd_factors leader = s.best;
    try_start(&s, leader.scale, leader.minimum);
    *factors = s.best;
}
