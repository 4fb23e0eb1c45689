/* Floats that are narrower than f32, as bits. */
#ifndef QD_CODECS_MINIFLOAT_H
#define QD_CODECS_MINIFLOAT_H

#include "codecs/kernels.h"

/* An 8-bit float: sign, exponent and mantissa, with subnormals. */
typedef struct minifloat {
    int mantissa_bits, bias;
    int32_t largest_code;
    bool has_infinity; /* at largest_code + 1; every code above is NaN */
} minifloat;

static const minifloat e4m3 = {.mantissa_bits = 3, .bias = 7, .largest_code = 0x7e};
static const minifloat e5m2 = {
    .mantissa_bits = 2, .bias = 15, .largest_code = 0x7b, .has_infinity = true};

QD_INLINE float smallest_step(minifloat type) {
    return 1.0f / (float)(1 << (type.bias - 1 + type.mantissa_bits));
}

QD_INLINE vf from_minifloat(vi code, minifloat type) {
    vi rest = vi_mask(code, 0x7f);
    vi bits = vi_add(vi_shl(rest, 23 - type.mantissa_bits), vi_set((127 - type.bias) << 23));
    vf subnormal = vf_mul(vi_to_float(rest), vf_set(smallest_step(type)));
    bits = vi_select(vi_less(rest, vi_set(1 << type.mantissa_bits)), vf_bits(subnormal), bits);
    bits = vi_select(vi_less(vi_set(type.largest_code), rest), vi_set(INFINITY_BITS), bits);
    bits = vi_select(vi_less(vi_set(type.largest_code + type.has_infinity), rest),
                     vf_bits(vf_set(NAN)), bits);
    return vi_as_float(vi_or(bits, vi_shl(vi_shr(code, 7), 31)));
}

/* Drops the low `count` bits of a magnitude, ties to even. */
QD_INLINE vi round_off(vi bits, int count) {
    vi odd = vi_mask(vi_shr(bits, count), 1);
    return vi_shr(vi_add(vi_add(bits, odd), vi_set((1 << (count - 1)) - 1)), count);
}

/* The code of a magnitude, which saturates. Adding a float whose last bit is worth one step of the
 * type, at that magnitude, does the rounding, and leaves the count of steps in the low bits. */
QD_INLINE vi magnitude_to_minifloat(vi size, minifloat type) {
    int dropped = 23 - type.mantissa_bits, least = 128 - type.bias;
    size = vi_min(size, vi_set((type.largest_code << dropped) + ((least - 1) << 23)));
    vi power = vi_max(vi_mask(size, INFINITY_BITS), vi_set(least << 23));
    vi rounder = vi_add(power, vi_set(dropped << 23 | (-(least << type.mantissa_bits) & 255)));
    return vi_mask(
        vi_add(vf_bits(vf_add(vi_as_float(size), vi_as_float(rounder))), vi_shr(power, dropped)),
        127);
}

QD_INLINE vi to_minifloat(vf x, minifloat type) {
    vi size = vf_magnitude(x), code = magnitude_to_minifloat(size, type);
    code = vi_select(vi_less(size, vi_set(INFINITY_BITS)), code, vi_set(type.largest_code + 1));
    code = vi_select(vi_less(vi_set(INFINITY_BITS), size), vi_set(0x7f), code);
    return vi_or(code, vi_shr(vf_sign(x), 24));
}

#endif
