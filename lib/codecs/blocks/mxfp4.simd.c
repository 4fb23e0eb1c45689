/* OCP's MXFP4 as ggml stores it: 32 values in an exponent byte e and 16 bytes of nibbles, with
 * value = level * 2^(e - 128). A nibble is a sign and one of eight sizes, twice those of E2M1.
 * With minmax the bytes are ggml's; mse also tries the exponents on either side. */
#include "codecs/common/batches.h"
#include "codecs/common/block_format.h"

enum {
    VALUES = 32,
    MANTISSA_BITS = 23,
    SIGN = 8,
    MAX_EXPONENT = 252 /* that decodes to finite values */
};

static const float levels[LANES] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

QD_INLINE vf scale_of(vi exponent) {
    vi subnormal = vi_shl(vi_add(exponent, vi_set(1)), MANTISSA_BITS - 2);
    return vi_as_float(vi_select(vi_less(exponent, vi_set(2)), subnormal,
                                 vi_shl(vi_sub(exponent, vi_set(1)), MANTISSA_BITS)));
}

/* ggml takes floor(log2f(x)), which is a step higher for the last few floats below a power of 2. */
static vi exponent_of(vf largest) {
    vi bits = vf_bits(largest);
    int32_t exponents[LANES];
    float each[LANES];
    vi_store(exponents, vi_shr(bits, MANTISSA_BITS));
    vf_store(each, largest);
    for (unsigned near = vm_bits(vi_less(vi_set(0x7fff00), vi_mask(bits, 0x7fffff))); near;
         near &= near - 1) {
        int lane = __builtin_ctz(near);
        exponents[lane] = (int32_t)floorf((float)log2((double)each[lane])) + 127;
    }
    return vi_sub(vi_load(exponents), vi_set(2));
}

/* Half of 1 / scale_of(exponent). */
QD_INLINE vf half_inverse_of(vi exponent) { return scale_of(vi_sub(vi_set(255), exponent)); }

/* The sizes lie 1, 2 and then 4 apart, so a size's code is the least of three straight lines. Their
 * slopes are a hair low, which sends a tie to the smaller size and moves no other float. */
QD_INLINE vi code_of(vf x, vf half_inverse) {
    vf half = vf_mul(vf_abs(x), half_inverse);
    vi size = vf_bits(vf_set(ROUNDER + 7));
    QD_UNROLL
    for (int line = 0; line < 3; line++)
        size = vi_min(size, vf_bits(vf_fma(half, vf_set(0x1.fffffep0f / (float)(1 << line)),
                                           vf_set(ROUNDER + 2 * (float)line))));
    vi sign_unless_zero = vi_and(vi_shr(vf_bits(x), 28), vi_add(size, vi_set(7)));
    return vi_or(vi_mask(size, 7), vi_mask(sign_unless_zero, SIGN));
}

/* Returns the squared error. Each miss is multiplied by `per_unit`, so that its square is finite.
 */
static vf round_to(const qd_block_values *v, vi exponent, vf per_unit, vi *codes) {
    vf scale = scale_of(exponent), half_inverse = half_inverse_of(exponent), error = vf_zero();
    for (size_t i = 0; i < VALUES; i++) {
        codes[i] = code_of(v->x[i], half_inverse);
        vf miss = vf_mul(vf_fnma(vf_lookup(levels, codes[i]), scale, v->x[i]), per_unit);
        error = vf_fma(vf_mul(miss, v->weight[i]), miss, error);
    }
    return error;
}

QD_INLINE vi clamp_exponent(vi exponent) {
    return vi_min(vi_max(exponent, vi_set(0)), vi_set(MAX_EXPONENT));
}

/* The search rounds the values under each exponent, so this is the fit too. */
static unsigned encode(const qd_block_format *format, const qd_layout *layout,
                       const qd_block_values *v, vi *items) {
    (void)format;
    vi first = clamp_exponent(exponent_of(v->largest)), codes[VALUES];
    vf per_unit = half_inverse_of(first), min_error = round_to(v, first, per_unit, items);
    items[FACTORS] = first;
    for (int step = -1; layout->recipe.method == QD_MSE && step <= 1; step += 2) {
        vi exponent = clamp_exponent(vi_add(first, vi_set(step)));
        vf error = round_to(v, exponent, per_unit, codes);
        vm better = vf_less(error, min_error);
        min_error = vf_min(error, min_error);
        items[FACTORS] = vi_select(better, exponent, items[FACTORS]);
        for (size_t i = 0; i < VALUES; i++)
            items[i] = vi_select(better, codes[i], items[i]);
    }
    return 0;
}

/* Four blocks, whose scales and half inverses are given. `tally` may be NULL. */
QD_INLINE vi nibbles_of(qd_stored in, const float *scales, const float *half_inverses,
                        qd_tally *tally) {
    vi pairs[4];
    QD_UNROLL
    for (size_t i = 0; i < 4; i++) {
        vi codes[2];
        QD_UNROLL
        for (size_t half = 0; half < 2; half++) {
            vf x = qd_stored_load(in, i * VALUES + half * LANES);
            codes[half] = code_of(x, vf_set(half_inverses[i]));
            if (tally)
                qd_tally_add(tally, x, vf_mul(vf_lookup(levels, codes[half]), vf_set(scales[i])));
        }
        pairs[i] = vi_or(codes[0], vi_shl(codes[1], 4));
    }
    return vi_pack_bytes(pairs);
}

QD_INLINE unsigned stream(qd_stored in, bool measures, const qd_batches *b) {
    float scales[MAX_BATCHES * LANES], half_inverses[MAX_BATCHES * LANES];
    uint8_t exponents[MAX_BATCHES * LANES], *blocks = b->blocks;
    const size_t count = b->count * LANES;
    const qd_ahead ahead = b->ahead;
    for (size_t first = 0; first < count; first += LANES) {
        qd_ahead later = qd_ahead_by(ahead, first * VALUES);
        vf largest = qd_block_extremes(qd_stored_at(in, first * VALUES), QD_LARGEST, &later);
        if (vf_nonfinite_lanes(largest))
            return QD_FAULT_NONFINITE;
        vi exponent = clamp_exponent(exponent_of(largest));
        vi_store_u8(exponents + first, exponent);
        vf_store(scales + first, scale_of(exponent));
        vf_store(half_inverses + first, half_inverse_of(exponent));
    }
    qd_tally tally = measures ? *b->tally : qd_tally_new();
    for (size_t first = 0; first < count; first += 4) {
        uint8_t nibbles[4][LANES];
        qd_fetch_step(in, ahead, first * VALUES, 1);
        qd_fetch_step(in, ahead, (first + 2) * VALUES, 1);
        vi_store(nibbles, nibbles_of(qd_stored_at(in, first * VALUES), scales + first,
                                     half_inverses + first, measures ? &tally : NULL));
        KEEP_IN_MEMORY(nibbles);
        QD_UNROLL
        for (size_t i = 0; i < 4; i++, blocks += 1 + LANES) {
            blocks[0] = exponents[first + i];
            memcpy(blocks + 1, nibbles[i], LANES);
        }
    }
    if (measures)
        *b->tally = tally;
    return 0;
}

QD_BATCH_STREAMER(stream_mxfp4, stream, b)

static void decode(const qd_block_format *format, const vi *items, vf *values) {
    (void)format;
    vf scale = scale_of(items[FACTORS]);
    for (size_t i = 0; i < VALUES; i++)
        values[i] = vf_mul(vf_lookup(levels, items[i]), scale);
}

static void block_scales(const qd_layout *layout, const uint8_t *block, qd_scale *scales) {
    (void)layout;
    *scales = (qd_scale){.scale = ldexpf(1, block[0] - 128)};
}

static void read_group(const qd_block_format *format, const qd_layout *layout, const vi *items,
                       size_t group, qd_group_scale *s) {
    (void)format, (void)layout, (void)group;
    *s = (qd_group_scale){.scale = scale_of(items[FACTORS]), .d = items[FACTORS]};
}

static vf round_column(const qd_layout *layout, const qd_group_scale *s, vf values, vi *codes) {
    (void)layout;
    *codes = code_of(values, half_inverse_of(s->d));
    return vf_mul(vf_lookup(levels, *codes), s->scale);
}

static const qd_block_format mxfp4 = {
    .fit = encode,
    .read_group = read_group,
    .encode = encode,
    .decode = decode,
    .fields = {{.first = FACTORS, .count = 1, .bits = 8, .at = 0, .width = 1},
               {.first = CODES, .count = VALUES, .bits = 4, .at = 1, .width = 16}},
};
static const qd_steps steps = QD_BLOCK_STEPS(round_column, NULL);

const qd_codec ISA(qd_mxfp4_codec) = {.encode = ISA(qd_encode_blocks),
                                      .decode = ISA(qd_decode_blocks),
                                      .stream = QD_STREAM(stream_mxfp4),
                                      .block_scales = block_scales,
                                      .steps = &steps,
                                      .format = &mxfp4};
