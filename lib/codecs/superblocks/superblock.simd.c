/* Rounding and decoding under a superblock's scales. Every product here is exact in f32 or is made
 * in ggml's order, so the decoded values are ggml's own. */
#include "codecs/superblocks/superblock_levels.h"

/* The bit to flip in a stored k, so that two's complement becomes a biased number. */
static int32_t sign_of_k(const qd_superblock *t) { return t->k_bias ? 0 : -t->min_k; }
static int32_t zero_point(const qd_superblock *t) {
    return t->has_codebook ? 0 : (int32_t)-t->min_level;
}

/* What all sub-blocks of a block have in common. */
typedef struct factors {
    vf d, dmin;
    vi k_sign, k_bias;
} factors;

QD_INLINE factors factors_of(const qd_superblock *t, const vi *items) {
    return (factors){.d = vf_from_f16_bits(items[FACTORS]),
                     .dmin = t->has_minimum ? vf_from_f16_bits(items[FACTORS + 1]) : vf_zero(),
                     .k_sign = vi_set(sign_of_k(t)),
                     .k_bias = vi_set(sign_of_k(t) + t->k_bias)};
}

QD_INLINE vf sub_scale(const qd_superblock *t, const factors *f, const vi *items, size_t sub) {
    if (t->sub_blocks == 1)
        return f->d;
    return vf_mul(f->d, vi_to_float(vi_sub(vi_xor(items[SUB_SCALES + sub], f->k_sign), f->k_bias)));
}

QD_INLINE vf sub_minimum(const qd_superblock *t, const factors *f, const vi *items, size_t sub) {
    return t->has_minimum ? vf_mul(f->dmin, vi_to_float(items[SUB_MINIMUMS + sub])) : vf_zero();
}

QD_INLINE vi code_of(const qd_superblock *t, vf x, rounding r) {
    return vf_truncate(t->has_minimum    ? offset_level(t, x, r)
                       : t->has_codebook ? look_up(vf_mul(x, r.inverse), codes_below, codes_above)
                                         : vf_sub(even_level(t, x, r), vf_set(t->min_level)));
}

QD_INLINE vf value_of(const qd_superblock *t, vi code, vi min_level, vf scale, vf minimum) {
    vf level = t->has_codebook ? vf_lookup(codebook, code) : vi_to_float(vi_add(code, min_level));
    return vf_sub(vf_mul(scale, level), minimum);
}

/* ---- Whole blocks ---- */

unsigned ISA(qd_encode_superblock)(const qd_block_format *format, const qd_layout *layout,
                                   const qd_block_values *v, vi *items) {
    unsigned faults = ISA(qd_fit_superblock)(format, layout, v, items);
    if (faults & QD_FATAL_FAULTS)
        return faults;
    const qd_superblock t = *format->superblock; /* a copy, which no store of a code can change */
    factors f = factors_of(&t, items);
    for (size_t sub = 0; sub < t.sub_blocks; sub++) {
        rounding r = rounding_for(sub_scale(&t, &f, items, sub), sub_minimum(&t, &f, items, sub));
        for (size_t i = sub * t.sub_values; i < (sub + 1) * t.sub_values; i++)
            items[CODES + i] = code_of(&t, v->x[i], r);
    }
    return faults;
}

void ISA(qd_decode_superblock)(const qd_block_format *format, const vi *items, vf *values) {
    const qd_superblock *t = format->superblock;
    factors f = factors_of(t, items);
    vi min_level = vi_set((int32_t)t->min_level);
    for (size_t sub = 0, size = t->sub_values; sub < t->sub_blocks; sub++) {
        vf scale = sub_scale(t, &f, items, sub), minimum = sub_minimum(t, &f, items, sub);
        for (size_t i = sub * size; i < (sub + 1) * size; i++)
            values[i] = value_of(t, items[CODES + i], min_level, scale, minimum);
    }
}

void ISA(qd_superblock_scales)(const qd_layout *layout, const uint8_t *block, qd_scale *scales) {
    const qd_superblock *t = qd_format_of(layout)->superblock;
    uint32_t items[ITEM_COUNT];
    ISA(qd_read_scale_items)(qd_format_of(layout), block, items);
    uint16_t halves[LANES] = {(uint16_t)items[FACTORS], (uint16_t)items[FACTORS + 1]};
    float both[LANES];
    vf_store(both, vf_load_f16((const uint8_t *)halves));
    for (size_t sub = 0; sub < t->sub_blocks; sub++) {
        int32_t biased = (int32_t)items[SUB_SCALES + sub] ^ sign_of_k(t);
        int32_t k = t->sub_blocks > 1 ? biased - sign_of_k(t) - t->k_bias : 1;
        scales[sub] = (qd_scale){.scale = both[0] * (float)k,
                                 .offset = 0 - both[1] * (float)items[SUB_MINIMUMS + sub],
                                 .zero_point = zero_point(t)};
    }
}

/* ---- Steps ---- */

void ISA(qd_read_sub_block)(const qd_block_format *format, const qd_layout *layout, const vi *items,
                            size_t group, qd_group_scale *s) {
    (void)layout;
    const qd_superblock *t = format->superblock;
    assert(group < t->sub_blocks);
    factors f = factors_of(t, items);
    *s = (qd_group_scale){.scale = sub_scale(t, &f, items, group),
                          .offset = vf_negate(sub_minimum(t, &f, items, group)),
                          .zero_point = vi_set(zero_point(t)),
                          .d = items[FACTORS],
                          .dmin = t->has_minimum ? items[FACTORS + 1] : vi_set(0),
                          .k = t->sub_blocks > 1 ? items[SUB_SCALES + group] : vi_set(0),
                          .j = t->has_minimum ? items[SUB_MINIMUMS + group] : vi_set(0)};
}

static vf round_column(const qd_layout *layout, const qd_group_scale *s, vf values, vi *codes) {
    const qd_superblock *t = qd_format_of(layout)->superblock;
    vf minimum = vf_negate(s->offset);
    vi code = code_of(t, values, rounding_for(s->scale, minimum));
    *codes = code;
    return value_of(t, code, vi_set((int32_t)t->min_level), s->scale, minimum);
}

/* The nearest whole multiple of `unit` in the range. A unit of zero gives zero. */
QD_INLINE vf multiple_of(vf unit, vf wanted, int32_t low, int32_t high) {
    return vf_round(
        vf_clamp(vf_mul(wanted, vf_inverse(unit)), vf_set((float)low), vf_set((float)high)));
}

static void nudge(const qd_layout *layout, float stretch, float shift, qd_group_scale *s) {
    const qd_superblock *t = qd_format_of(layout)->superblock;
    vf old = s->scale, wanted = vf_mul(old, vf_set(stretch));
    if (t->sub_blocks == 1) {
        s->d = vf_to_f16_bits(wanted);
        s->scale = vf_from_f16_bits(s->d);
        return;
    }
    vf d = vf_from_f16_bits(s->d), k = multiple_of(d, wanted, t->min_k, t->max_k);
    s->k = vi_xor(vi_add(vf_truncate(k), vi_set(sign_of_k(t) + t->k_bias)), vi_set(sign_of_k(t)));
    s->scale = vf_mul(d, vi_to_float(vf_truncate(k)));
    if (!t->has_minimum)
        return;
    vf dmin = vf_from_f16_bits(s->dmin),
       minimum = vf_fma(vf_sub(s->scale, old), vf_set(t->max_level / 2),
                        vf_negate(vf_fma(old, vf_set(shift), s->offset)));
    s->j = vf_truncate(multiple_of(dmin, minimum, 0, t->max_k));
    s->offset = vf_negate(vf_mul(dmin, vi_to_float(s->j)));
}

const qd_steps ISA(qd_superblock_steps) = QD_BLOCK_STEPS(round_column, nudge);
