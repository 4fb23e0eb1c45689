/* Rounding and decoding under a vector block's scales. Every product is exact in f32, so the
 * decoded values are ggml's own. */
#include "codecs/vector_block.h"

enum { WIDTH = QD_VECTOR_COLS };

/* ---- One vector ---- */

QD_INLINE vf with_sign_bit(vf a, vi bits, size_t bit) {
    return vi_as_float(vi_xor(vf_bits(a), vi_mask(vi_shl(bits, 31 - (int)bit), SIGN_BIT)));
}

QD_INLINE void word_levels(const qd_vector_block *t, size_t width, vi digits, vf *levels) {
    int bits = (int)qd_digit_bits(width);
    for (size_t i = 0; i < width; i++, digits = vi_shr(digits, bits))
        levels[i] = vf_lookup(t->levels, vi_mask(digits, (1 << bits) - 1));
}

/* Bit 0 tells whether the count of ones in the low byte is odd. */
QD_INLINE vi parity_of(vi bits) {
    bits = vi_xor(bits, vi_shr(bits, 4));
    bits = vi_xor(bits, vi_shr(bits, 2));
    return vi_mask(vi_xor(bits, vi_shr(bits, 1)), 1);
}

/* A value with the wrong sign takes the lowest level, and then adds an error in proportion to its
 * weighted magnitude. So where one must be wrong, it is the one with the least of that. */
QD_INLINE vi make_even(vi signs, const vf *values, const vf *weights) {
    vi least = vi_set(INT32_MAX);
    QD_UNROLL
    for (size_t i = 0; i < WIDTH; i++)
        least = vi_min(
            least, vi_or(vi_mask(vf_magnitude(vf_mul(qd_saturate(values[i]), weights[i])), ~255),
                         vi_set(1 << i)));
    return vi_xor(signs, vi_and(vi_mask(least, 255), vi_sub(vi_set(0), parity_of(signs))));
}

vi ISA(qd_nearest_vector)(const qd_vector_block *t, const vf *values, const vf *weights,
                          vf *levels) {
    const qd_codebook *book = qd_codebook_of(t->book);
    vi signs = vi_set(0), code = signs;
    vf sizes[WIDTH];
    if (!qd_is_shifted(t)) {
        QD_UNROLL
        for (size_t i = 0; i < WIDTH; i++)
            signs = vi_or(signs, vi_shr(vf_sign(values[i]), 31 - (int)i));
        signs = t->signs == QD_EVEN_SIGNS ? make_even(signs, values, weights) : signs;
    }
    QD_UNROLL
    for (size_t i = 0; i < WIDTH; i++)
        sizes[i] = with_sign_bit(values[i], signs, i);
    for (size_t at = 0; at < WIDTH; at += book->width) {
        qd_word word = ISA(qd_nearest_word)(book, t->levels, sizes + at, weights + at);
        code = vi_or(code, vi_shl(word.index, at ? SECOND_WORD : 0));
        word_levels(t, book->width, word.digits, levels + at);
    }
    QD_UNROLL
    for (size_t i = 0; i < WIDTH; i++)
        levels[i] = with_sign_bit(levels[i], signs, i);
    return vi_or(code, vi_shl(vi_mask(signs, t->signs == QD_EVEN_SIGNS ? 127 : 255), SIGNS));
}

/* The levels include the shift, whose sign is bit 0 of `minus`. */
static vi round_shifted(const qd_vector_block *t, const vf *values, const vf *weights, vi minus,
                        vf *levels) {
    vf shift = with_sign_bit(vf_set(SHIFT), minus, 0), moved[WIDTH];
    for (size_t i = 0; i < WIDTH; i++)
        moved[i] = vf_sub(values[i], shift);
    vi code = ISA(qd_nearest_vector)(t, moved, weights, levels);
    for (size_t i = 0; i < WIDTH; i++)
        levels[i] = vf_add(levels[i], shift);
    return code;
}

static vi round_either_shift(const qd_vector_block *t, const vf *values, const vf *weights,
                             vf *levels) {
    vf others[WIDTH], gain = vf_zero();
    vi code = round_shifted(t, values, weights, vi_set(0), levels),
       other = round_shifted(t, values, weights, vi_set(1), others);
    for (size_t i = 0; i < WIDTH; i++)
        gain = vf_fma(vf_mul(weights[i], vf_sub(others[i], levels[i])),
                      vf_sub(vf_add(values[i], values[i]), vf_add(others[i], levels[i])), gain);
    vm better = vf_less(vf_zero(), gain);
    for (size_t i = 0; i < WIDTH; i++)
        levels[i] = vf_select(better, others[i], levels[i]);
    return vi_select(better, vi_or(other, vi_set(1 << SIGNS)), code);
}

static void round_vector(const qd_layout *layout, const qd_group_scale *s, const vf *values,
                         const vf *weights, vi *codes, vf *decoded) {
    const qd_vector_block *t = qd_format_of(layout)->vectors;
    vf inverse = vf_inverse(s->scale), scaled[WIDTH];
    for (size_t i = 0; i < WIDTH; i++) {
        scaled[i] = vf_mul(values[i], inverse);
        codes[i] = vi_set(0);
    }
    codes[0] = t->signs == QD_VECTOR_SHIFT  ? round_either_shift(t, scaled, weights, decoded)
               : t->signs == QD_GROUP_SHIFT ? round_shifted(t, scaled, weights, s->j, decoded)
                                            : ISA(qd_nearest_vector)(t, scaled, weights, decoded);
    for (size_t i = 0; i < WIDTH; i++)
        decoded[i] = vf_mul(decoded[i], s->scale);
}

static void decode_vector(const qd_vector_block *t, const qd_group_scale *s, vi code, vf *values) {
    const qd_codebook *book = qd_codebook_of(t->book);
    vi signs = vi_shr(code, SIGNS);
    for (size_t at = 0; at < WIDTH; at += book->width) {
        vi index = vi_mask(vi_shr(code, at ? SECOND_WORD : 0), (int32_t)book->count - 1);
        word_levels(t, book->width, qd_gather_u16(book->words, index), values + at);
    }
    if (t->signs == QD_EVEN_SIGNS)
        signs = vi_or(signs, vi_shl(parity_of(signs), WIDTH - 1));
    vf shift = with_sign_bit(vf_set(SHIFT), t->signs == QD_GROUP_SHIFT ? s->j : signs, 0);
    for (size_t i = 0; i < WIDTH; i++)
        values[i] =
            vf_mul(qd_is_shifted(t) ? vf_add(values[i], shift) : with_sign_bit(values[i], signs, i),
                   s->scale);
}

/* ---- Scales ---- */

QD_INLINE vf scale_of(const qd_vector_block *t, vi d, vi k) {
    return vf_mul(vf_from_f16_bits(d),
                  vf_fma(vi_to_float(k), vf_set(2 * t->unit), vf_set(t->unit)));
}

void ISA(qd_read_vector_group)(const qd_block_format *format, const qd_layout *layout,
                               const vi *items, size_t group, qd_group_scale *s) {
    (void)layout;
    const qd_vector_block *t = format->vectors;
    *s =
        (qd_group_scale){.scale = scale_of(t, items[FACTORS], items[SUB_SCALES + group]),
                         .d = items[FACTORS],
                         .k = items[SUB_SCALES + group],
                         .j = t->signs == QD_GROUP_SHIFT ? items[SUB_MINIMUMS + group] : vi_set(0)};
}

void ISA(qd_vector_block_scales)(const qd_layout *layout, const uint8_t *block, qd_scale *scales) {
    const qd_vector_block *t = qd_format_of(layout)->vectors;
    uint32_t items[ITEM_COUNT];
    ISA(qd_read_scale_items)(qd_format_of(layout), block, items);
    float each[LANES];
    vf_store(each, scale_of(t, vi_set((int32_t)items[FACTORS]), vi_load(items + SUB_SCALES)));
    for (size_t group = 0; group < MAX_BLOCK_VALUES / t->group_values; group++)
        scales[group] = (qd_scale){.scale = each[group]};
}

/* The shift has only two places, so a wide enough move takes it to the other. */
static void nudge(const qd_layout *layout, float stretch, float shift, qd_group_scale *s) {
    const qd_vector_block *t = qd_format_of(layout)->vectors;
    vf k = vf_fma(vi_to_float(s->k), vf_set(stretch), vf_set((stretch - 1) / 2));
    s->k = vf_to_int(vf_clamp(k, vf_zero(), vf_set((float)t->max_k)));
    s->scale = scale_of(t, s->d, s->k);
    if (t->signs == QD_GROUP_SHIFT && shift < 0)
        s->j = vi_xor(s->j, vi_set(1));
}

const qd_steps ISA(qd_vector_block_steps) = {.fit = ISA(qd_fit_blocks),
                                             .nudge = nudge,
                                             .round_vector = round_vector,
                                             .pack = ISA(qd_pack_blocks),
                                             .unpack = ISA(qd_unpack_blocks)};

/* ---- Whole blocks ---- */

unsigned ISA(qd_encode_vector_block)(const qd_block_format *format, const qd_layout *layout,
                                     const qd_block_values *v, vi *items) {
    unsigned faults = ISA(qd_fit_vector_block)(format, layout, v, items);
    size_t size = format->vectors->group_values;
    for (size_t at = 0; at < MAX_BLOCK_VALUES && !(faults & QD_FATAL_FAULTS); at += size) {
        qd_group_scale s;
        vf decoded[WIDTH];
        ISA(qd_read_vector_group)(format, layout, items, at / size, &s);
        for (size_t i = at; i < at + size; i += WIDTH)
            round_vector(layout, &s, v->x + i, v->weight + i, items + CODES + i, decoded);
    }
    return faults;
}

void ISA(qd_decode_vector_block)(const qd_block_format *format, const vi *items, vf *values) {
    size_t size = format->vectors->group_values;
    for (size_t at = 0; at < MAX_BLOCK_VALUES; at += size) {
        qd_group_scale s;
        ISA(qd_read_vector_group)(format, NULL, items, at / size, &s);
        for (size_t i = at; i < at + size; i += WIDTH)
            decode_vector(format->vectors, &s, items[CODES + i], values + i);
    }
}
