/* ggml's blocks of 32 values, with an f16 scale d and, in the _1 kinds, an f16 minimum m:
 *
 *     q8_0   d        32 x i8     value = code * d
 *     q4_0   d        nibbles     value = (code - 8) * d
 *     q5_0   d     h  nibbles     value = (code - 16) * d
 *     q4_1   d  m     nibbles     value = code * d + m
 *     q5_1   d  m  h  nibbles
 *
 * Byte j of the nibbles has value j low and value j + 16 high; bit j of the u32 h is value j's
 * fifth bit. With minmax the bytes are those of ggml's reference quantizers, which is why codes
 * come from the scale before it is rounded to f16, why no multiply and add are fused, and why, of
 * equal extremes, the first counts. */
#include "codecs/blocks/block32_search.h"
#include "codecs/common/block_format.h"

#define BLOCK (2 * LANES)

typedef struct kind {
    int bits;
    bool has_minimum;
} kind;

QD_INLINE kind kind_of(const qd_layout *layout) {
    return (kind){.bits = layout->recipe.scheme->bits,
                  .has_minimum = layout->recipe.scheme->asymmetric};
}

QD_INLINE size_t fifth_bits_at(kind k) { return k.has_minimum ? 4 : 2; }
QD_INLINE size_t codes_at(kind k) { return fifth_bits_at(k) + (k.bits == 5 ? 4 : 0); }
QD_INLINE size_t block_bytes(kind k) { return codes_at(k) + (k.bits == 8 ? BLOCK : LANES); }
QD_INLINE int32_t zero_point(kind k) {
    return k.has_minimum || k.bits == 8 ? 0 : 1 << (k.bits - 1);
}

/* For each block in `lanes`, replaces `found` with the block's first value of that magnitude. */
static vf first_of_magnitude(qd_stored in, vf found, unsigned lanes) {
    float each[LANES];
    vf_store(each, found);
    for (; lanes; lanes &= lanes - 1) {
        size_t block = (size_t)__builtin_ctz(lanes);
        float x[BLOCK];
        vf size = vf_set(fabsf(each[block])), front = qd_stored_load(in, block * BLOCK),
           back = qd_stored_load(in, block * BLOCK + LANES);
        vf_store(x, front);
        vf_store(x + LANES, back);
        each[block] = x[__builtin_ctz(vm_bits(vf_equal(vf_abs(front), size)) |
                                      vm_bits(vf_equal(vf_abs(back), size)) << LANES)];
    }
    return vf_load(each);
}

/* Each block's extremes on either side of zero, taken on the bits so that NaN comes out on top. For
 * q8_0, zero and the largest magnitude. */
QD_INLINE void find_extremes(kind k, qd_stored in, vf *low, vf *high, qd_ahead ahead) {
    *high = qd_block_extremes(in, k.bits == 8 ? QD_LARGEST : QD_HIGHEST, &ahead);
    *low = k.bits == 8 ? vf_zero() : qd_block_extremes(in, QD_LOWEST, NULL);
}

/* If a block's values all have one sign, find_extremes() gives the one of largest magnitude as both
 * extremes. This compares them as floats instead. */
static void compare_extremes(qd_stored in, vf *low, vf *high) {
    vi lows[LANES], highs[LANES];
    for (size_t block = 0; block < LANES; block++) {
        vf front = qd_stored_load(in, block * BLOCK),
           back = qd_stored_load(in, block * BLOCK + LANES);
        lows[block] = vf_bits(vf_min(front, back));
        highs[block] = vf_bits(vf_max(front, back));
    }
    *low = vi_as_float(vi_reduce_each(lows, vi_min_floats));
    *high = vi_as_float(vi_reduce_each(highs, vi_max_floats));
}

QD_INLINE qd_factors minmax_factors(kind k, qd_stored in, vf low, vf high) {
    if (k.bits == 8)
        return (qd_factors){vf_div(high, vf_set(127)), vf_zero()};
    if (k.has_minimum) {
        unsigned zeros = vm_bits(vf_equal(low, vf_zero()));
        vf scale = vf_div(vf_abs(vf_sub(high, low)), vf_set((float)((1 << k.bits) - 1)));
        return (qd_factors){scale, zeros ? first_of_magnitude(in, low, zeros) : low};
    }
    unsigned ties = vm_bits(vf_equal(high, vf_negate(low)));
    vf extreme = vf_select(vf_less(high, vf_negate(low)), low, high);
    extreme =
        vf_add(ties ? first_of_magnitude(in, extreme, ties) : extreme, vf_zero()); /* never -0 */
    return (qd_factors){vf_mul(extreme, vf_set(-1 / (float)zero_point(k))), vf_zero()};
}

/* code = trunc((x - minimum) * inverse + offset), for one block. */
typedef struct rounding {
    vf inverse, minimum, offset;
} rounding;

QD_INLINE vi code_of(kind k, bool searched, vf x, const rounding *r) {
    vf scaled = vf_mul(k.has_minimum ? vf_sub(x, r->minimum) : x, r->inverse);
    if (k.bits == 8) { /* ties go away from zero */
        scaled = searched ? vf_clamp(scaled, vf_set(-127), vf_set(127)) : scaled;
        return vf_truncate(vf_add(scaled, vf_with_sign(vf_set(0x1.fffffep-2f), scaled)));
    }
    scaled = vf_add(scaled, k.has_minimum ? vf_set(0.5f) : r->offset);
    return vf_truncate(searched ? vf_clamp(scaled, vf_zero(), vf_set((float)((1 << k.bits) - 1)))
                                : scaled);
}

typedef struct roundings {
    float inverse[LANES], minimum[LANES], offset[LANES];
    float scale[LANES], base[LANES]; /* as stored: value = code * scale + base */
} roundings;

QD_INLINE void plan_rounding(kind k, qd_factors f, roundings *each) {
    /* Where 1 / d overflows, ggml's conversions to integers give code 0. */
    vf inverse = vf_div(vf_set(1), f.scale), offset = vf_set((float)zero_point(k) + 0.5f);
    vm usable = vi_less(vf_magnitude(inverse), vi_set(INFINITY_BITS));
    vf_store(each->inverse, vf_select(usable, inverse, vf_zero()));
    vf_store(each->minimum, f.minimum);
    vf_store(each->offset,
             vf_select(vf_equal(f.scale, vf_zero()), offset, vf_select(usable, offset, vf_zero())));
}

/* Stores the codes of four blocks. `front` has the first sixteen of each, a byte a code, and `back`
 * has the rest. */
QD_INLINE void store_codes(kind k, vi front, vi back, uint8_t *blocks) {
    if (!k.has_minimum && k.bits < 8) { /* the extreme's opposite is one past the last code */
        front = vi_min_bytes(front, vi_set(((1 << k.bits) - 1) * 0x01010101));
        back = vi_min_bytes(back, vi_set(((1 << k.bits) - 1) * 0x01010101));
    }
    uint64_t fifths[2];
    uint8_t codes[2][4 * LANES];
    if (k.bits == 5) {
        fifths[0] = vi_byte_bits(front, 4);
        fifths[1] = vi_byte_bits(back, 4);
        KEEP_IN_MEMORY(fifths);
    }
    vi nibbles = vi_xor(vi_mask(vi_xor(front, vi_shl(back, 4)), 0x0f0f0f0f), vi_shl(back, 4));
    vi_store(codes[0], k.bits == 8 ? front : nibbles);
    if (k.bits == 8)
        vi_store(codes[1], back);
    KEEP_IN_MEMORY(codes);
    QD_UNROLL
    for (size_t i = 0; i < 4; i++, blocks += block_bytes(k)) {
        QD_UNROLL
        for (size_t half = 0; half < 2; half++) {
            if (k.bits == 5)
                memcpy(blocks + fifth_bits_at(k) + 2 * half, (uint8_t *)&fifths[half] + 2 * i, 2);
            if (k.bits == 8 || half == 0)
                memcpy(blocks + codes_at(k) + half * LANES, codes[half] + i * LANES, LANES);
        }
    }
}

QD_INLINE vf decoded(kind k, vi code, const roundings *each, size_t block) {
    vf level = vi_to_float(zero_point(k) ? vi_min(code, vi_set((1 << k.bits) - 1)) : code),
       scale = vf_set(each->scale[block]);
    return k.bits == 8 ? vf_mul(level, scale) : vf_fma(level, scale, vf_set(each->base[block]));
}

/* `tally` may be NULL. */
QD_INLINE void write_codes(kind k, bool searched, qd_stored in, const roundings *each,
                           uint8_t *blocks, qd_tally *tally, qd_ahead ahead) {
    for (size_t first = 0; first < LANES; first += 4) {
        vi codes[2][4];
        QD_UNROLL
        for (size_t i = 0; i < 4; i++) {
            size_t block = first + i;
            if (i % 2 == 0)
                qd_fetch_step(in, ahead, block * BLOCK, 1);
            rounding r = {vf_set(each->inverse[block]), vf_set(each->minimum[block]),
                          vf_set(each->offset[block])};
            QD_UNROLL
            for (size_t half = 0; half < 2; half++) {
                vf x = qd_stored_load(in, block * BLOCK + half * LANES);
                codes[half][i] = code_of(k, searched, x, &r);
                if (tally)
                    (k.has_minimum ? qd_tally_add : qd_tally_error)(
                        tally, x, decoded(k, codes[half][i], each, block));
            }
        }
        vi front = vi_pack_signed_bytes(codes[0]), back = vi_pack_signed_bytes(codes[1]);
        if (tally && !k.has_minimum) {
            qd_tally_bytes(tally, vi_xor(front, vi_set(zero_point(k) * 0x01010101)));
            qd_tally_bytes(tally, vi_xor(back, vi_set(zero_point(k) * 0x01010101)));
        }
        store_codes(k, front, back, blocks + first * block_bytes(k));
    }
}

/* Writes each block's f16 factors, and returns them as they will be read. */
QD_INLINE qd_factors write_f16_factors(kind k, qd_factors f, uint8_t *blocks) {
    uint8_t scales[2 * LANES], minimums[2 * LANES];
    uint32_t both[LANES];
    vf_store_f16(scales, f.scale);
    vf_store_f16(minimums, f.minimum);
    vi_store(both, vi_or(vi_load_u16(scales), vi_shl(vi_load_u16(minimums), 16)));
    KEEP_IN_MEMORY(both);
    QD_UNROLL
    for (size_t block = 0; block < LANES; block++)
        memcpy(blocks + block * block_bytes(k), &both[block], fifth_bits_at(k));
    return (qd_factors){vf_load_f16(scales), vf_load_f16(minimums)};
}

QD_INLINE unsigned zero_lanes(vf a) { return vm_bits(vf_equal(a, vf_zero())); }

/* Chooses and writes one batch's factors. */
QD_INLINE unsigned write_factors(kind k, const qd_layout *layout, qd_stored in,
                                 const float *weights, vf low, vf high, uint8_t *blocks,
                                 roundings *each) {
    if (vf_nonfinite_lanes(low) | vf_nonfinite_lanes(high))
        return QD_FAULT_NONFINITE;
    if (k.has_minimum && vm_bits(vi_less(vi_set(-1), vi_xor(vf_bits(low), vf_bits(high))))) {
        vf true_low, true_high;
        compare_extremes(in, &true_low, &true_high);
        low = true_low;
        high = true_high;
    }
    qd_factors f = minmax_factors(k, in, low, high);
    if (vm_bits(vf_less(vf_max(vf_abs(f.scale), vf_abs(f.minimum)),
                        vf_set(qd_dtypes[QD_F16].overflows))) != ALL_LANES)
        return QD_FAULT_OVERFLOW;
    if (!in.is_bf16 && layout->recipe.method == QD_MSE) {
        qd_factors searched = f;
        ISA(qd_search_block32)(layout->recipe.scheme, (const float *)in.data, weights, &searched);
        f = searched;
    }
    plan_rounding(k, f, each);
    f = write_f16_factors(k, f, blocks);
    vf_store(each->scale, f.scale);
    vf_store(each->base,
             k.has_minimum ? f.minimum : vf_mul(f.scale, vf_set((float)-zero_point(k))));
    unsigned flat = zero_lanes(f.scale), has_level = ~zero_lanes(f.minimum);
    /* A scale of zero is right for a block of zeros, or of one value that the minimum holds. */
    return flat && flat & ~(vm_bits(vf_equal(low, high)) & (zero_lanes(high) | has_level))
               ? QD_FAULT_UNDERFLOW
               : 0;
}

QD_INLINE unsigned encode_batches(qd_stored in, bool measures, kind k, const qd_layout *layout,
                                  const qd_batches *b) {
    assert(b->count <= MAX_BATCHES);
    vf lows[MAX_BATCHES], highs[MAX_BATCHES];
    roundings each[MAX_BATCHES];
    const size_t bytes = LANES * block_bytes(k), count = b->count;
    uint8_t *blocks = b->blocks;
    qd_ahead ahead = b->ahead;
    unsigned faults = 0;
    for (size_t i = 0; i < count; i++)
        find_extremes(k, qd_stored_at(in, i * BATCH_VALUES), &lows[i], &highs[i],
                      qd_ahead_by(ahead, i * BATCH_VALUES));
    for (size_t i = 0; i < count; i++)
        faults |= write_factors(k, layout, qd_stored_at(in, i * BATCH_VALUES), b->weights, lows[i],
                                highs[i], blocks + i * bytes, &each[i]);
    qd_tally tally = measures ? *b->tally : qd_tally_new();
    for (size_t i = 0; i < count && !(faults & QD_FATAL_FAULTS); i++) {
        qd_stored batch = qd_stored_at(in, i * BATCH_VALUES);
        qd_ahead later = qd_ahead_by(ahead, i * BATCH_VALUES);
        if (!in.is_bf16 && !measures && layout->recipe.method == QD_MSE)
            write_codes(k, true, batch, &each[i], blocks + i * bytes, NULL, later);
        else
            write_codes(k, false, batch, &each[i], blocks + i * bytes, measures ? &tally : NULL,
                        later);
    }
    if (measures)
        *b->tally = tally;
    return faults;
}

QD_INLINE void read_f16_factors(const uint8_t *first, size_t stride, size_t count,
                                float factors[LANES]) {
    uint8_t halves[2 * LANES] = {0};
    for (size_t block = 0; block < count; block++)
        memcpy(halves + 2 * block, first + block * stride, 2);
    vf_store(factors, vf_load_f16(halves));
}

QD_INLINE vi read_codes(kind k, const uint8_t *block, size_t half) {
    if (k.bits == 8)
        return vi_sub(vi_xor(vi_load_u8(block + codes_at(k) + half * LANES), vi_set(128)),
                      vi_set(128));
    vi code = half ? vi_shr(vi_load_u8(block + codes_at(k)), 4)
                   : vi_mask(vi_load_u8(block + codes_at(k)), 15);
    if (k.bits == 5)
        code =
            vi_select(vm_from_bits((unsigned)qd_load_uint(block + fifth_bits_at(k) + 2 * half, 2)),
                      vi_add(code, vi_set(16)), code);
    return vi_sub(code, vi_set(zero_point(k)));
}

QD_INLINE void decode_batch(kind k, const uint8_t *blocks, float *values) {
    float scales[LANES], minimums[LANES];
    read_f16_factors(blocks, block_bytes(k), LANES, scales);
    read_f16_factors(blocks + 2, block_bytes(k), k.has_minimum ? LANES : 0, minimums);
    for (size_t block = 0; block < LANES; block++) {
        QD_UNROLL
        for (size_t half = 0; half < 2; half++) {
            vf value = vf_mul(vi_to_float(read_codes(k, blocks + block * block_bytes(k), half)),
                              vf_set(scales[block]));
            vf_store(values + block * BLOCK + half * LANES,
                     k.has_minimum ? vf_add(value, vf_set(minimums[block])) : value);
        }
    }
}

static void block_scales(const qd_layout *layout, const uint8_t *block, qd_scale *scales) {
    kind k = kind_of(layout);
    float factors[LANES];
    read_f16_factors(block, 2, k.has_minimum ? 2 : 1, factors);
    *scales = (qd_scale){.scale = factors[0], .offset = factors[1], .zero_point = zero_point(k)};
}

/* ---- Steps ---- */

/* The lanes become a batch, so that the factors are chosen by the encoder's own code. */
static unsigned fit(const qd_block_format *format, const qd_layout *layout,
                    const qd_block_values *v, vi *items) {
    (void)format;
    kind k = kind_of(layout);
    float values[BATCH_VALUES], weights[BATCH_VALUES];
    uint8_t blocks[2 * BATCH_VALUES];
    ISA(qd_lanes_to_rows)((const vi *)v->x, LANES, BLOCK, sizeof(float), values);
    ISA(qd_lanes_to_rows)((const vi *)v->weight, LANES, BLOCK, sizeof(float), weights);
    qd_stored in = {.data = (const uint8_t *)values};
    vf low, high;
    roundings each;
    find_extremes(k, in, &low, &high, (qd_ahead){.start = v->next});
    unsigned faults = write_factors(k, layout, in, weights, low, high, blocks, &each);
    if (!(faults & QD_FATAL_FAULTS)) {
        items[FACTORS] = vf_to_f16_bits(vf_load(each.scale));
        items[FACTORS + 1] = vf_to_f16_bits(k.has_minimum ? vf_load(each.base) : vf_zero());
    }
    return faults;
}

static void read_group(const qd_block_format *format, const qd_layout *layout, const vi *items,
                       size_t group, qd_group_scale *s) {
    (void)format, (void)group;
    kind k = kind_of(layout);
    vi minimum = k.has_minimum ? items[FACTORS + 1] : vi_set(0);
    *s = (qd_group_scale){.scale = vf_from_f16_bits(items[FACTORS]),
                          .offset = vf_from_f16_bits(minimum),
                          .zero_point = vi_set(zero_point(k)),
                          .d = items[FACTORS],
                          .dmin = minimum};
}

/* This takes the code nearest under the stored factors, as the encoder does with mse. */
static vf round_column(const qd_layout *layout, const qd_group_scale *s, vf values, vi *codes) {
    kind k = kind_of(layout);
    rounding r = {.inverse = vf_inverse(s->scale),
                  .minimum = s->offset,
                  .offset = vf_set((float)zero_point(k) + 0.5f)};
    vi code = code_of(k, true, values, &r);
    vf value = vf_mul(vi_to_float(vi_sub(code, s->zero_point)), s->scale);
    *codes = vi_mask(code, 255);
    return k.has_minimum ? vf_add(value, s->offset) : value;
}

static void nudge(const qd_layout *layout, float stretch, float shift, qd_group_scale *s) {
    kind k = kind_of(layout);
    if (k.has_minimum) {
        float middle = (float)((1 << k.bits) - 1) / 2;
        s->dmin =
            vf_to_f16_bits(vf_fma(s->scale, vf_set(middle * (1 - stretch) + shift), s->offset));
        s->offset = vf_from_f16_bits(s->dmin);
    }
    s->d = vf_to_f16_bits(vf_mul(s->scale, vf_set(stretch)));
    s->scale = vf_from_f16_bits(s->d);
}

static const qd_steps steps = QD_BLOCK_STEPS(round_column, nudge);

#define FORMAT(...)                                                                                \
    {                                                                                              \
        .fit = fit, .read_group = read_group, .fields = { __VA_ARGS__ }                            \
    }
#define LOW_BITS(n, byte)                                                                          \
    { .first = CODES, .count = BLOCK, .bits = (n), .at = (byte), .width = BLOCK * (n) / 8 }
#define FIFTH_BITS(byte)                                                                           \
    { .first = CODES, .count = BLOCK, .low_bit = 4, .bits = 1, .at = (byte), .width = 1 }

static const qd_block_format q8_0 = FORMAT(F16_FACTORS(1, 0), LOW_BITS(8, 2));
static const qd_block_format q4_0 = FORMAT(F16_FACTORS(1, 0), LOW_BITS(4, 2));
static const qd_block_format q4_1 = FORMAT(F16_FACTORS(2, 0), LOW_BITS(4, 4));
static const qd_block_format q5_0 = FORMAT(F16_FACTORS(1, 0), LOW_BITS(4, 6), FIFTH_BITS(2));
static const qd_block_format q5_1 = FORMAT(F16_FACTORS(2, 0), LOW_BITS(4, 8), FIFTH_BITS(4));

/* ---- The codecs. Each gets its own copy of the kernels, compiled for a constant `kind`. ---- */

#define CODEC(name, ...)                                                                           \
    QD_BATCH_STREAMER(stream_##name, encode_batches, (kind){__VA_ARGS__}, layout, b)               \
    static void decode_##name##_batch(const uint8_t *blocks, float *values) {                      \
        decode_batch((kind){__VA_ARGS__}, blocks, values);                                         \
    }                                                                                              \
    static unsigned encode_##name(const qd_layout *layout, const qd_strip *strip,                  \
                                  const float *values) {                                           \
        return ISA(qd_encode_batches)(layout, strip, values, stream_##name##_batches);             \
    }                                                                                              \
    static void decode_##name(const qd_layout *layout, const qd_strip *strip, float *values) {     \
        ISA(qd_decode_batches)(layout, strip, values, decode_##name##_batch);                      \
    }                                                                                              \
    const qd_codec ISA(qd_##name##_codec) = {.encode = encode_##name,                              \
                                             .decode = decode_##name,                              \
                                             .stream = QD_STREAM(stream_##name),                   \
                                             .steps = &steps,                                      \
                                             .block_scales = block_scales,                         \
                                             .format = &(name)}

CODEC(q8_0, .bits = 8);
CODEC(q4_0, .bits = 4);
CODEC(q4_1, .bits = 4, .has_minimum = true);
CODEC(q5_0, .bits = 5);
CODEC(q5_1, .bits = 5, .has_minimum = true);
