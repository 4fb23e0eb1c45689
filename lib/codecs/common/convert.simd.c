/* Conversions between f32 and the other dtypes, and the codec of plain values. */
#include "codecs/common/minifloat.h"

QD_INLINE vf saturate(vf x, float largest) {
    vf held = vf_clamp(x, vf_set(-largest), vf_set(largest));
    return vf_select(vi_less(vf_magnitude(x), vi_set(INFINITY_BITS)), held, x);
}

QD_INLINE vf load_f16(const uint8_t *p) { return vf_load_f16(p); }
QD_INLINE vf load_bf16(const uint8_t *p) { return vf_load_bf16(p); }
QD_INLINE vf load_e4m3(const uint8_t *p) { return from_minifloat(vi_load_u8(p), e4m3); }
QD_INLINE vf load_e5m2(const uint8_t *p) { return from_minifloat(vi_load_u8(p), e5m2); }

QD_INLINE void store_f16(uint8_t *p, vf x) { vf_store_f16(p, saturate(x, 65504.0f)); }
QD_INLINE void store_e4m3(uint8_t *p, vf x) { vi_store_u8(p, to_minifloat(x, e4m3)); }
QD_INLINE void store_e5m2(uint8_t *p, vf x) { vi_store_u8(p, to_minifloat(x, e5m2)); }

QD_INLINE void store_bf16(uint8_t *p, vf x) {
    vi size = vf_magnitude(saturate(x, 0x1.fep127f));
    vi code = vi_select(vi_less(vi_set(INFINITY_BITS), size), vi_set(0x7fc0), round_off(size, 16));
    vi_store_u16(p, vi_or(code, vi_shr(vf_sign(x), 16)));
}

QD_INLINE void widen_with(vf (*load)(const uint8_t *), size_t size, const uint8_t *stored,
                          size_t count, float *values) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vf_store(values + i, load(stored + i * size));
    if (i < count) {
        uint8_t tail[2 * LANES] = {0};
        memcpy(tail, stored + i * size, (count - i) * size);
        vf_store(values + i, load(tail));
    }
}

QD_INLINE void narrow_with(void (*store)(uint8_t *, vf), size_t size, const float *values,
                           size_t count, uint8_t *stored) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store(stored + i * size, vf_load(values + i));
    if (i < count) {
        uint8_t tail[2 * LANES];
        store(tail, vf_load(values + i));
        memcpy(stored + i * size, tail, (count - i) * size);
    }
}

static void widen_doubles(const uint8_t *restrict stored, size_t count, float *restrict values) {
    for (size_t i = 0; i < count; i++) {
        double value;
        memcpy(&value, stored + i * sizeof value, sizeof value);
        values[i] = (float)value;
    }
}

static void narrow_doubles(const float *restrict values, size_t count, uint8_t *restrict stored) {
    for (size_t i = 0; i < count; i++) {
        double value = values[i];
        memcpy(stored + i * sizeof value, &value, sizeof value);
    }
}

static void widen_integers(const qd_dtype_traits *type, const uint8_t *stored, size_t count,
                           float *values) {
    size_t spare = 64 - 8 * type->bytes;
    for (size_t i = 0; i < count; i++) {
        uint64_t word = qd_load_uint(stored + i * type->bytes, type->bytes);
        values[i] =
            type->kind == QD_SIGNED ? (float)((int64_t)(word << spare) >> spare) : (float)word;
    }
}

static void narrow_integers(const qd_dtype_traits *type, const float *values, size_t count,
                            uint8_t *stored) {
    bool is_signed = type->kind == QD_SIGNED;
    uint64_t largest = UINT64_MAX >> (64 - 8 * type->bytes + is_signed);
    double limit = ldexp(1, 8 * (int)type->bytes - is_signed), lowest = is_signed ? -limit : 0;
    for (size_t i = 0; i < count; i++) {
        double value = fmax(rint((double)values[i]), lowest);
        uint64_t word = value >= limit ? largest
                        : value < 0    ? (uint64_t)(int64_t)value
                                       : (uint64_t)value;
        memcpy(stored + i * type->bytes, &word, type->bytes);
    }
}

void ISA(qd_widen)(qd_dtype dtype, const uint8_t *stored, size_t count, float *values) {
    if (dtype == QD_F32)
        memcpy(values, stored, count * sizeof *values);
    else if (dtype == QD_BF16)
        widen_with(load_bf16, 2, stored, count, values);
    else if (dtype == QD_F16)
        widen_with(load_f16, 2, stored, count, values);
    else if (dtype == QD_F8_E4M3)
        widen_with(load_e4m3, 1, stored, count, values);
    else if (dtype == QD_F8_E5M2)
        widen_with(load_e5m2, 1, stored, count, values);
    else if (dtype == QD_F64)
        widen_doubles(stored, count, values);
    else
        widen_integers(&qd_dtypes[dtype], stored, count, values);
}

void ISA(qd_narrow)(qd_dtype dtype, const float *values, size_t count, uint8_t *stored) {
    if (dtype == QD_F32)
        memcpy(stored, values, count * sizeof *values);
    else if (dtype == QD_BF16)
        narrow_with(store_bf16, 2, values, count, stored);
    else if (dtype == QD_F16)
        narrow_with(store_f16, 2, values, count, stored);
    else if (dtype == QD_F8_E4M3)
        narrow_with(store_e4m3, 1, values, count, stored);
    else if (dtype == QD_F8_E5M2)
        narrow_with(store_e5m2, 1, values, count, stored);
    else if (dtype == QD_F64)
        narrow_doubles(values, count, stored);
    else
        narrow_integers(&qd_dtypes[dtype], values, count, stored);
}

/* The nearest f16 or bf16 to a scale in their normal range is at least this fraction of it. */
#define MIN_ROUNDED (1 - 0x1p-7f)

static void round_to_halves(qd_dtype dtype, float *scales, size_t count) {
    enum { CHUNK = 2048 };
    for (size_t at = 0; at < count; at += CHUNK) {
        uint16_t narrow[CHUNK];
        float wide[CHUNK + QD_SLACK];
        size_t length = QD_MIN(CHUNK, count - at);
        ISA(qd_narrow)(dtype, scales + at, length, (uint8_t *)narrow);
        ISA(qd_widen)(dtype, (uint8_t *)narrow, length, wide);
        /* A subnormal that fell further than that would clip the values, so it is rounded up. */
        for (size_t i = 0; i < length; i++)
            if (fabsf(wide[i]) < fabsf(scales[at + i]) * MIN_ROUNDED && fabsf(wide[i]) < 1)
                narrow[i]++;
        ISA(qd_widen)(dtype, (uint8_t *)narrow, length, wide);
        memcpy(scales + at, wide, length * sizeof *wide);
    }
}

/* As compressed-tensors has it for fp4: the largest value is under 7 times the scale, and at least
 * 3.5 times. The few more bits make up for the rounding of a division by 6. */
QD_INLINE vf to_power_of_two(vf scale) {
    vi bits = vf_bits(vf_mul(vf_clamp(scale, vf_set(0x1p-126f), vf_set(0x1p125f)), vf_set(1.5f)));
    return vi_as_float(vi_mask(vi_add(bits, vi_set((1 << 21) + 2)), INFINITY_BITS));
}

QD_INLINE vf to_e4m3_over(vf scale, vf global) {
    vf wanted = vf_clamp(vf_mul(scale, global), vf_set(smallest_step(e4m3)), vf_set(448));
    return vf_div(from_minifloat(to_minifloat(wanted, e4m3), e4m3), global);
}

void ISA(qd_round_scales)(const qd_recipe *recipe, float *scales, size_t count) {
    qd_dtype dtype = recipe->scale_dtype;
    if (dtype == QD_F16 || dtype == QD_BF16)
        round_to_halves(dtype, scales, count);
    for (size_t at = 0; dtype > QD_BF16 && at < count; at += LANES) {
        float rounded[LANES];
        vf given = vf_load(scales + at);
        vf_store(rounded, dtype == QD_F8_E8M0 ? to_power_of_two(given)
                                              : to_e4m3_over(given, vf_set(recipe->global_scale)));
        memcpy(scales + at, rounded, QD_MIN(LANES, count - at) * sizeof *scales);
    }
}

static unsigned encode_plain(const qd_layout *layout, const qd_strip *strip, const float *values) {
    assert(qd_is_strip(layout, strip));
    ISA(qd_narrow)(layout->code_dtype, values, strip->count, strip->codes[0]);
    return 0;
}

void ISA(qd_decode_plain)(const qd_layout *layout, const qd_strip *strip, float *values) {
    assert(qd_is_strip(layout, strip));
    ISA(qd_widen)(layout->code_dtype, strip->codes[0], strip->count, values);
}

const qd_codec ISA(qd_keep_codec) = {.encode = encode_plain, .decode = ISA(qd_decode_plain)};
