/* A cost is an error as a whole number, above the bits of a word's digits. Adding the costs of a
 * word's values also puts its digits together, and so the least cost names its own word. */
#include "codecs/codebooks/codebook_search.h"

#include "codecs/codebooks/codebook_plans.h"

/* A value further out than this many levels counts as if it were only that far. */
#define REACH 3
#define MIN_SHARE 0x1p-10f
#define TINY 1e-18f

enum { MAX_FORMS = 9, MAX_TERMS = 256 };

QD_INLINE int word_bits(const qd_search_plan *p) { return (int)p->width * qd_digit_bits(p->width); }

/* The costs of value `i` at each level, less that at the lowest. */
QD_INLINE void value_costs(const qd_search_plan *p, size_t i, vf value, vf weight, vi *costs) {
    costs[0] = vi_set(0);
    QD_UNROLL
    for (size_t l = 1; l < qd_level_count(p->width); l++) {
        float rise = p->levels[l] - p->levels[0];
        vf error = vf_fma(value, vf_set(-2 * rise), vf_set(rise * (p->levels[l] + p->levels[0])));
        costs[l] = vi_add(vi_shl(vf_bits(vf_fma(error, weight, vf_set(ROUNDER))), word_bits(p)),
                          vi_set((int32_t)l << (int)i * qd_digit_bits(p->width)));
    }
}

QD_INLINE void quarter_costs(const qd_search_plan *p, const vf *values, const vf *weights,
                             vi quarters[4][MAX_FORMS]) {
    size_t count = qd_level_count(p->width), each = p->width / 4;
    float span = p->levels[count - 1] - p->levels[0], beyond = REACH * span / (float)(count - 1);
    /* The weights add up to this, so that no word's cost overflows. */
    float sum = 0.98f * (float)(1 << (31 - word_bits(p))) / (span * (span + 2 * beyond));
    vf low = vf_set(p->levels[0] - beyond), high = vf_set(p->levels[count - 1] + beyond),
       total = vf_set(TINY);
    QD_UNROLL
    for (size_t i = 0; i < p->width; i++)
        total = vf_add(total, weights[i]);
    vf unit = vf_div(vf_set(sum), total);
    QD_UNROLL
    for (size_t i = 0; i < p->width; i++) {
        vi costs[MAX_FORMS], *forms = quarters[i / each];
        value_costs(p, i, vf_clamp(values[i], low, high),
                    vf_fma(weights[i], unit, vf_set(MIN_SHARE * sum)), i % each ? costs : forms);
        if (i % each == 0)
            continue;
        QD_UNROLL
        for (size_t form = count; form < count * count; form++)
            forms[form] = form % count ? vi_add(forms[form % count], costs[form / count])
                                       : costs[form / count];
    }
}

/* The lowest form of a quarter costs nothing. */
QD_INLINE vi with_form(vi cost, const vi *forms, size_t form) {
    return form ? vi_add(cost, forms[form]) : cost;
}

/* The least of some costs. With its flag known to the compiler, the first takes no instruction. */
typedef struct least {
    vi cost;
    bool has_any;
} least;

QD_INLINE void offer(least *l, vi cost) {
    *l = (least){l->has_any ? vi_min(l->cost, cost) : cost, true};
}

QD_INLINE vi nearest_word(const qd_search_plan *p, const vf *values, const vf *weights) {
    vi quarters[4][MAX_FORMS], terms[MAX_TERMS];
    size_t forms = p->width == 8 ? 9 : 8, halves = forms * forms;
    assert(halves + p->pair_count <= MAX_TERMS);
    quarter_costs(p, values, weights, quarters);
    QD_UNROLL_WHOLLY
    for (size_t i = 0; i < halves; i++)
        terms[i] = i % forms ? with_form(quarters[0][i % forms], quarters[1], i / forms)
                             : quarters[1][i / forms];
    QD_UNROLL_WHOLLY
    for (size_t i = 0; i < p->pair_count; i++)
        terms[halves + i] = vi_min(terms[p->pairs[2 * i]], terms[p->pairs[2 * i + 1]]);
    least row = {0}, part = {0}, all = {0};
    QD_UNROLL_WHOLLY
    for (size_t i = 0; i < p->step_count; i++) {
        size_t step = p->steps[i];
        if (step < QD_ROW_END) {
            offer(&row, terms[step]);
        } else if (step < QD_PART_END) {
            offer(&part, with_form(row.cost, quarters[2], step - QD_ROW_END));
            row.has_any = false;
        } else {
            offer(&all, with_form(part.cost, quarters[3], step - QD_PART_END));
            part.has_any = false;
        }
    }
    return vi_mask(all.cost, (1 << word_bits(p)) - 1);
}

#define SEARCH(name)                                                                               \
    static vi search_##name(const vf *values, const vf *weights) {                                 \
        return nearest_word(&name##_plan, values, weights);                                        \
    }
SEARCH(iq1_s)
SEARCH(iq2_xxs)
SEARCH(iq2_xs)
SEARCH(iq2_s)
SEARCH(iq3_xxs)
SEARCH(iq3_s)

const qd_searcher ISA(qd_searchers)[QD_CODEBOOK_COUNT] = {
    [QD_IQ1_BOOK] = {&iq1_s_plan, search_iq1_s},
    [QD_IQ2_XXS_BOOK] = {&iq2_xxs_plan, search_iq2_xxs},
    [QD_IQ2_XS_BOOK] = {&iq2_xs_plan, search_iq2_xs},
    [QD_IQ2_S_BOOK] = {&iq2_s_plan, search_iq2_s},
    [QD_IQ3_XXS_BOOK] = {&iq3_xxs_plan, search_iq3_xxs},
    [QD_IQ3_S_BOOK] = {&iq3_s_plan, search_iq3_s},
};
