/* OCP's MXFP4 as ggml stores it: 32 values in an exponent byte e and 16 bytes of nibbles, with
 * value = level * 2^(e - 128). A nibble is a sign and one of eight sizes, twice those of E2M1.
 * With minmax the bytes are ggml's; mse also tries the exponents on either side. */
#include "codecs/block_format.h"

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

/* A tie goes to the smaller size. */
QD_INLINE vi code_of(vf x, vf half_inverse) {
    static const float by_ceiling[LANES] = {4, 4, 4, 4, 4, 4, 5, 5, 6, 6, 6, 7, 7, 7, 7, 7};
    vf half = vf_min(vf_mul(vf_abs(x), half_inverse), vf_set(7)), size = vf_add(half, half);
    vf float_before = vi_as_float(vi_max(vi_sub(vf_bits(size), vi_set(1)), vi_set(0)));
    vi whole = vf_truncate(float_before);
    vi small = vi_select(vf_less(vf_add(vi_to_float(whole), vf_set(0.5f)), size),
                         vi_add(whole, vi_set(1)), whole);
    vi code = vi_select(vi_less(whole, vi_set(4)), small,
                        vf_truncate(vf_lookup(by_ceiling, vi_add(whole, vi_set(1)))));
    return vi_select(vi_less(vi_set(0), code), vi_or(code, vi_mask(vi_shr(vf_bits(x), 28), SIGN)),
                     code);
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
                                      .block_scales = block_scales,
                                      .steps = &steps,
                                      .format = &mxfp4};
