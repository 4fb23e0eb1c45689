/* OCP's MXFP4 as ggml stores it: 32 values in an exponent byte e and 16 bytes of nibbles, with
 * value = level * 2^(e - 128). A nibble is a sign and one of eight sizes, twice those of E2M1.
 * With minmax the bytes are ggml's; mse also tries the exponents on either side. */
#include "codecs/lanes.h"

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

/* A tie goes to the smaller size. Returns the error, in units of `unit`. */
static vf round_to(const qd_lane_values *v, vi exponent, vf per_unit, vi *codes) {
    static const float by_ceiling[LANES] = {4, 4, 4, 4, 4, 4, 5, 5, 6, 6, 6, 7, 7, 7, 7, 7};
    vf scale = scale_of(exponent), half_inverse = scale_of(vi_sub(vi_set(255), exponent)),
       error = vf_zero();
    for (size_t i = 0; i < VALUES; i++) {
        vf half = vf_min(vf_mul(vf_abs(v->x[i]), half_inverse), vf_set(7)),
           size = vf_add(half, half);
        vf below = vi_as_float(
            vi_max(vi_sub(vf_bits(size), vi_set(1)), vi_set(0))); /* the float before it */
        vi whole = vf_truncate(below);
        vi small = vi_select(vf_less(vf_add(vi_to_float(whole), vf_set(0.5f)), size),
                             vi_add(whole, vi_set(1)), whole);
        vi code = vi_select(vi_less(whole, vi_set(4)), small,
                            vf_truncate(vf_lookup(by_ceiling, vi_add(whole, vi_set(1)))));
        codes[i] = vi_select(vi_less(vi_set(0), code),
                             vi_or(code, vi_mask(vi_shr(vf_bits(v->x[i]), 28), SIGN)), code);
        vf miss = vf_mul(vf_fnma(vf_lookup(levels, codes[i]), scale, v->x[i]), per_unit);
        error = vf_fma(vf_mul(miss, v->weight[i]), miss, error);
    }
    return error;
}

QD_INLINE vi held(vi exponent) { return vi_min(vi_max(exponent, vi_set(0)), vi_set(MAX_EXPONENT)); }

static unsigned encode(const qd_lane_format *format, const qd_layout *layout,
                       const qd_lane_values *v, vi *items) {
    (void)format;
    vi first = held(exponent_of(v->largest)), codes[VALUES];
    vf per_unit = scale_of(vi_sub(vi_set(255), first)), least = round_to(v, first, per_unit, items);
    items[FACTORS] = first;
    for (int step = -1; layout->recipe.method == QD_MSE && step <= 1; step += 2) {
        vi exponent = held(vi_add(first, vi_set(step)));
        vf error = round_to(v, exponent, per_unit, codes);
        vm better = vf_less(error, least);
        least = vf_min(error, least);
        items[FACTORS] = vi_select(better, exponent, items[FACTORS]);
        for (size_t i = 0; i < VALUES; i++)
            items[i] = vi_select(better, codes[i], items[i]);
    }
    return 0;
}

static void decode(const qd_lane_format *format, const qd_layout *layout, vi *items, vf *values) {
    (void)format, (void)layout;
    vf scale = scale_of(items[FACTORS]);
    for (size_t i = 0; i < VALUES; i++)
        values[i] = vf_mul(vf_lookup(levels, items[i]), scale);
}

static void block_scales(const qd_lane_format *format, const uint32_t *items, qd_scale *scales) {
    (void)format;
    *scales = (qd_scale){.scale = ldexpf(1, (int)items[FACTORS] - 128)};
}

static const qd_lane_format mxfp4 = {
    encode, decode, NULL, {{FACTORS, 1, 0, 8, 0, 0, 1}, {0, VALUES, 0, 4, 1, 0, 16}}};
QD_LANE_CODEC(mxfp4, block_scales);
