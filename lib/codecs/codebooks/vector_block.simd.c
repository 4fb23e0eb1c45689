/* Rounding and decoding under a vector block's scales. Every product is exact in f32, so the
 * decoded values are ggml's own. */
#include "codecs/codebooks/vector_block.h"

enum { WIDTH = QD_VECTOR_COLS };

/* ---- One vector ---- */

QD_INLINE vf with_sign_bit(vf a, vi bits, size_t bit) {
    return vi_as_float(vi_xor(vf_bits(a), vi_mask(vi_shl(bits, 31 - (int)bit), SIGN_BIT)));
}

QD_INLINE void word_levels(const qd_search_plan *plan, size_t width, vi digits, vf *levels) {
    int bits = qd_digit_bits(width);
    QD_UNROLL
    for (size_t i = 0; i < width; i++)
        levels[i] =
            vf_lookup(plan->levels, vi_mask(vi_shr(digits, (int)i * bits), (1 << bits) - 1));
}

QD_INLINE void vector_levels(const qd_vector_block *t, const qd_vector *vector, vf *levels) {
    const qd_search_plan *plan = qd_plan_of(t);
    if (plan->width == WIDTH) {
        word_levels(plan, WIDTH, vector->words[0], levels);
    } else {
        word_levels(plan, WIDTH / 2, vector->words[0], levels);
        word_levels(plan, WIDTH / 2, vector->words[1], levels + WIDTH / 2);
    }
    if (qd_is_shifted(t))
        return;
    QD_UNROLL
    for (size_t i = 0; i < WIDTH; i++)
        levels[i] = with_sign_bit(levels[i], vector->signs, i);
}

/* Each lane's entry of a table. */
static vi gather(const uint16_t *table, vi index) {
    uint32_t each[LANES];
    vi_store(each, index);
    KEEP_IN_MEMORY(each);
    for (size_t lane = 0; lane < LANES; lane++)
        each[lane] = table[each[lane]];
    return vi_load(each);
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

void ISA(qd_nearest_vector)(const qd_vector_block *t, const vf *values, const vf *weights,
                            qd_vector *vector, vf *levels) {
    const qd_searcher *searcher = &ISA(qd_searchers)[t->book];
    vi signs = vi_set(0);
    vf sizes[WIDTH];
    if (!qd_is_shifted(t)) {
        QD_UNROLL
        for (size_t i = 0; i < WIDTH; i++)
            signs = vi_or(signs, vi_shr(vf_sign(values[i]), 31 - (int)i));
        signs = t->signs == QD_EVEN_SIGNS ? make_even(signs, values, weights) : signs;
        QD_UNROLL
        for (size_t i = 0; i < WIDTH; i++)
            sizes[i] = with_sign_bit(values[i], signs, i);
        values = sizes;
    }
    vector->signs = signs;
    vector->words[0] = searcher->nearest_word(values, weights);
    vector->words[1] = searcher->plan->width == WIDTH
                           ? vi_set(0)
                           : searcher->nearest_word(values + WIDTH / 2, weights + WIDTH / 2);
    vector_levels(t, vector, levels);
}

/* The levels include the shift, whose sign is bit 0 of `minus`. */
static void round_shifted(const qd_vector_block *t, const vf *values, const vf *weights, vi minus,
                          qd_vector *vector, vf *levels) {
    vf shift = with_sign_bit(vf_set(SHIFT), minus, 0), moved[WIDTH];
    for (size_t i = 0; i < WIDTH; i++)
        moved[i] = vf_sub(values[i], shift);
    ISA(qd_nearest_vector)(t, moved, weights, vector, levels);
    for (size_t i = 0; i < WIDTH; i++)
        levels[i] = vf_add(levels[i], shift);
}

static void round_either_shift(const qd_vector_block *t, const vf *values, const vf *weights,
                               qd_vector *vector, vf *levels) {
    vf others[WIDTH], gain = vf_zero();
    qd_vector other;
    round_shifted(t, values, weights, vi_set(0), vector, levels);
    round_shifted(t, values, weights, vi_set(1), &other, others);
    for (size_t i = 0; i < WIDTH; i++)
        gain = vf_fma(vf_mul(weights[i], vf_sub(others[i], levels[i])),
                      vf_sub(vf_add(values[i], values[i]), vf_add(others[i], levels[i])), gain);
    vm better = vf_less(vf_zero(), gain);
    for (size_t i = 0; i < WIDTH; i++)
        levels[i] = vf_select(better, others[i], levels[i]);
    vector->words[0] = vi_select(better, other.words[0], vector->words[0]);
    vector->signs = vi_count(vi_set(0), better);
}

static vi code_of(const qd_vector_block *t, const qd_vector *vector) {
    const uint16_t *index_of = qd_codebook_of(t->book)->index_of;
    vi code = vi_or(gather(index_of, vector->words[0]),
                    vi_shl(vi_mask(vector->signs, t->signs == QD_EVEN_SIGNS ? 127 : 255), SIGNS));
    return qd_plan_of(t)->width == WIDTH
               ? code
               : vi_or(code, vi_shl(gather(index_of, vector->words[1]), SECOND_WORD));
}

static void round_vector(const qd_layout *layout, const qd_group_scale *s, const vf *values,
                         const vf *weights, vi *codes, vf *decoded) {
    const qd_vector_block *t = qd_format_of(layout)->vectors;
    vf inverse = vf_inverse(s->scale), scaled[WIDTH];
    for (size_t i = 0; i < WIDTH; i++) {
        scaled[i] = vf_mul(values[i], inverse);
        codes[i] = vi_set(0);
    }
    qd_vector vector;
    if (t->signs == QD_VECTOR_SHIFT)
        round_either_shift(t, scaled, weights, &vector, decoded);
    else if (t->signs == QD_GROUP_SHIFT)
        round_shifted(t, scaled, weights, s->j, &vector, decoded);
    else
        ISA(qd_nearest_vector)(t, scaled, weights, &vector, decoded);
    codes[0] = code_of(t, &vector);
    for (size_t i = 0; i < WIDTH; i++)
        decoded[i] = vf_mul(decoded[i], s->scale);
}

static void decode_vector(const qd_vector_block *t, const qd_group_scale *s, vi code, vf *values) {
    const uint16_t *words = qd_codebook_of(t->book)->words;
    qd_vector vector = {.words = {gather(words, vi_mask(code, (1 << SECOND_WORD) - 1))},
                        .signs = vi_shr(code, SIGNS)};
    if (qd_plan_of(t)->width < WIDTH)
        vector.words[1] = gather(words, vi_shr(vi_mask(code, (1 << SIGNS) - 1), SECOND_WORD));
    if (t->signs == QD_EVEN_SIGNS)
        vector.signs = vi_or(vector.signs, vi_shl(parity_of(vector.signs), WIDTH - 1));
    vector_levels(t, &vector, values);
    vf shift = with_sign_bit(vf_set(SHIFT), t->signs == QD_GROUP_SHIFT ? s->j : vector.signs, 0);
    for (size_t i = 0; i < WIDTH; i++)
        values[i] = vf_mul(qd_is_shifted(t) ? vf_add(values[i], shift) : values[i], s->scale);
}

/* ---- Scales ---- */

QD_INLINE vf scale_of(vi d, vi k) {
    return vf_mul(vf_from_f16_bits(d), vf_fma(vi_to_float(k), vf_set(2), vf_set(1)));
}

void ISA(qd_read_vector_group)(const qd_block_format *format, const qd_layout *layout,
                               const vi *items, size_t group, qd_group_scale *s) {
    (void)layout;
    const qd_vector_block *t = format->vectors;
    *s =
        (qd_group_scale){.scale = scale_of(items[FACTORS], items[SUB_SCALES + group]),
                         .d = items[FACTORS],
                         .k = items[SUB_SCALES + group],
                         .j = t->signs == QD_GROUP_SHIFT ? items[SUB_MINIMUMS + group] : vi_set(0)};
}

void ISA(qd_vector_block_scales)(const qd_layout *layout, const uint8_t *block, qd_scale *scales) {
    const qd_vector_block *t = qd_format_of(layout)->vectors;
    uint32_t items[ITEM_COUNT];
    ISA(qd_read_scale_items)(qd_format_of(layout), block, items);
    float each[LANES];
    vf_store(each, scale_of(vi_set((int32_t)items[FACTORS]), vi_load(items + SUB_SCALES)));
    for (size_t group = 0; group < MAX_BLOCK_VALUES / t->group_values; group++)
        scales[group] = (qd_scale){.scale = each[group]};
}

/* The shift has only two places, so a wide enough move takes it to the other. */
static void nudge(const qd_layout *layout, float stretch, float shift, qd_group_scale *s) {
    const qd_vector_block *t = qd_format_of(layout)->vectors;
    vf k = vf_fma(vi_to_float(s->k), vf_set(stretch), vf_set((stretch - 1) / 2));
    s->k = vf_to_int(vf_clamp(k, vf_zero(), vf_set((float)t->max_k)));
    s->scale = scale_of(s->d, s->k);
    if (t->signs == QD_GROUP_SHIFT && shift < 0)
        s->j = vi_xor(s->j, vi_set(1));
}

const qd_steps ISA(qd_vector_block_steps) = {.fit = ISA(qd_fit_blocks),
                                             .nudge = nudge,
                                             .round_vector = round_vector,
                                             .pack = ISA(qd_pack_blocks),
                                             .unpack = ISA(qd_unpack_blocks)};

/* ---- Whole blocks ---- */

void ISA(qd_decode_vector_block)(const qd_block_format *format, const vi *items, vf *values) {
    size_t size = format->vectors->group_values;
    for (size_t at = 0; at < MAX_BLOCK_VALUES; at += size) {
        qd_group_scale s;
        ISA(qd_read_vector_group)(format, NULL, items, at / size, &s);
        for (size_t i = at; i < at + size; i += WIDTH)
            decode_vector(format->vectors, &s, items[CODES + i], values + i);
    }
}
