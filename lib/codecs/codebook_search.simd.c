/* A cost is an error as a whole number, above the bits of a key. Adding the costs of a word's
 * values also puts its key together, and the least cost then names its own word. */
#include "codecs/codebook_search.h"

/* Adding this rounds to a whole number, which is then in the low bits. */
#define ROUNDER 0x1.8p23f
/* No word's error may be further from zero than this, in the units of a cost. */
#define MAX_ERROR (float)((1 << (31 - QD_KEY_BITS)) - 64)
/* A value further out than this many levels counts as if it were only that far. */
#define REACH 3
#define TINY 1e-18f

/* The costs of one value, each less that of its lowest level. */
QD_INLINE void value_costs(size_t count, const float *levels, vf value, vf weight, int32_t place,
                           vi *costs) {
    costs[0] = vi_set(0);
    QD_UNROLL
    for (size_t l = 1; l < count; l++) {
        float rise = levels[l] - levels[0];
        vf error = vf_fma(value, vf_set(-2 * rise), vf_set(rise * (levels[l] + levels[0])));
        costs[l] = vi_add(vi_shl(vf_bits(vf_fma(error, weight, vf_set(ROUNDER))), QD_KEY_BITS),
                          vi_set(place * (int32_t)l));
    }
}

QD_INLINE void quarter_costs(size_t width, const float *levels, const vf *values, const vf *weights,
                             vi quarters[4][QD_MAX_FORMS]) {
    size_t count = qd_level_count(width);
    float span = levels[count - 1] - levels[0], beyond = REACH * span / (float)(count - 1);
    vf low = vf_set(levels[0] - beyond), high = vf_set(levels[count - 1] + beyond),
       total = vf_set(TINY);
    QD_UNROLL
    for (size_t i = 0; i < width; i++)
        total = vf_add(total, weights[i]);
    vf unit = vf_div(vf_set(MAX_ERROR / (span * (span + 2 * beyond))), total);
    int32_t place = 1;
    QD_UNROLL
    for (size_t i = 0; i < width; i++, place *= (int32_t)count) {
        vi costs[QD_MAX_FORMS], *forms = quarters[i * 4 / width];
        bool is_first = i % (width / 4) == 0;
        value_costs(count, levels, vf_clamp(values[i], low, high), vf_mul(weights[i], unit), place,
                    is_first ? forms : costs);
        if (is_first)
            continue;
        QD_UNROLL
        for (size_t form = count; form < count * count; form++)
            forms[form] = vi_add(forms[form % count], costs[form / count]);
    }
}

QD_INLINE vi term_at(const vi *terms, size_t place) {
    return *(const vi *)((const char *)terms + place * QD_TERM_UNIT);
}

QD_INLINE vi least_cost(const qd_codebook *book, size_t width, const float *levels,
                        const vf *values, const vf *weights) {
    vi quarters[4][QD_MAX_FORMS], terms[QD_MAX_TERMS], least = vi_set(INT32_MAX);
    size_t forms = qd_form_count(width);
    quarter_costs(width, levels, values, weights, quarters);
    QD_UNROLL
    for (size_t second = 0; second < forms; second++) {
        QD_UNROLL
        for (size_t first = 0; first < forms; first++)
            terms[second * forms + first] = vi_add(quarters[0][first], quarters[1][second]);
    }
    for (size_t i = 0, count = book->pair_count; i < count; i++)
        terms[forms * forms + i] =
            vi_min(term_at(terms, book->pairs[i][0]), term_at(terms, book->pairs[i][1]));
    const uint16_t *member = book->members;
    for (const qd_codebook_row *row = book->rows; row < book->rows + book->row_count; row++) {
        vi even = term_at(terms, member[0]), odd = term_at(terms, member[1]);
        for (member += 2; member < book->members + row->end; member += 2) {
            even = vi_min(even, term_at(terms, member[0]));
            odd = vi_min(odd, term_at(terms, member[1]));
        }
        least = vi_min(least, vi_add(vi_min(even, odd),
                                     vi_add(quarters[2][row->third], quarters[3][row->fourth])));
    }
    return least;
}

qd_word ISA(qd_nearest_word)(const qd_codebook *book, const float *levels, const vf *values,
                             const vf *weights) {
    vi cost = book->width == 8 ? least_cost(book, 8, levels, values, weights)
                               : least_cost(book, 4, levels, values, weights);
    vi index = qd_gather_u16(book->index_of, vi_mask(cost, (1 << QD_KEY_BITS) - 1));
    return (qd_word){index, qd_gather_u16(book->words, index)};
}
