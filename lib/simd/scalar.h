/* The primitives in plain C, one lane to a part. This file defines what each of them means: every
 * other set must give the same bits. */
#ifndef QD_SIMD_SCALAR_H
#define QD_SIMD_SCALAR_H

#define ISA(name) name##_scalar
#define THIS_ISA QD_SCALAR
#define PARTS 16

typedef float pf;
typedef uint32_t pi;
typedef uint32_t pm;

QD_INLINE pf pf_set(float x) { return x; }
QD_INLINE pi pi_set(int32_t x) { return (pi)x; }
QD_INLINE pi pi_load(const void *p) { return (pi)qd_load_uint(p, 4); }
QD_INLINE void pi_store(void *p, pi a) { memcpy(p, &a, 4); }
/* A store that bypasses the caches, if the set can. The vector must be aligned to 64 bytes. */
QD_INLINE void pi_stream(void *p, pi a) { pi_store(p, a); }
QD_INLINE pi pf_bits(pf a) { return qd_float_bits(a); }
QD_INLINE pf pi_as_float(pi a) { return qd_bits_float(a); }

QD_INLINE pf pf_add(pf a, pf b) { return a + b; }
QD_INLINE pf pf_sub(pf a, pf b) { return a - b; }
QD_INLINE pf pf_mul(pf a, pf b) { return a * b; }
QD_INLINE pf pf_div(pf a, pf b) { return a / b; }
QD_INLINE pf pf_sqrt(pf a) { return sqrtf(a); }
QD_INLINE pf pf_fma(pf a, pf b, pf c) { return fmaf(a, b, c); }
QD_INLINE pf pf_fnma(pf a, pf b, pf c) { return fmaf(-a, b, c); }
/* For a NaN, or two zeros, these give their second argument. */
QD_INLINE pf pf_min(pf a, pf b) { return a < b ? a : b; }
QD_INLINE pf pf_max(pf a, pf b) { return a > b ? a : b; }
QD_INLINE pf pf_round(pf a) { return rintf(a); }
/* Sets differ on values that no int32 holds, so kernels clamp first or drop the lane. */
QD_INLINE pi pf_truncate(pf a) { return fabsf(a) < 0x1p31f ? (pi)(int32_t)a : 0; }
QD_INLINE pi pf_to_int(pf a) { return pf_truncate(rintf(a)); }
QD_INLINE pf pi_to_float(pi a) { return (float)(int32_t)a; }

QD_INLINE pi pi_add(pi a, pi b) { return a + b; }
QD_INLINE pi pi_sub(pi a, pi b) { return a - b; }
QD_INLINE pi pi_and(pi a, pi b) { return a & b; }
QD_INLINE pi pi_or(pi a, pi b) { return a | b; }
QD_INLINE pi pi_xor(pi a, pi b) { return a ^ b; }
QD_INLINE pi pi_min(pi a, pi b) { return (int32_t)a < (int32_t)b ? a : b; }
QD_INLINE pi pi_max(pi a, pi b) { return (int32_t)a > (int32_t)b ? a : b; }
QD_INLINE pi pi_max_unsigned(pi a, pi b) { return a > b ? a : b; }
/* These compare the high 16 bits and the low 16 bits apart. */
QD_INLINE pi pi_max_halves(pi a, pi b) {
    return (pi_max(a, b) & 0xffff0000) | pi_max(a << 16, b << 16) >> 16;
}
QD_INLINE pi pi_max_unsigned_halves(pi a, pi b) {
    return (QD_MAX(a, b) & 0xffff0000) | QD_MAX(a & 0xffff, b & 0xffff);
}
QD_INLINE pi pi_shl(pi a, int n) { return a << n; }
QD_INLINE pi pi_shr(pi a, int n) { return a >> n; }

/* A lane is two signed halves. Adds the product of the low ones and that of the high ones. `fused`
 * asks for one instruction that only some CPUs of a set have, and does not change the result. */
QD_INLINE pi pi_add_pair_products(bool fused, pi sum, pi a, pi b) {
    (void)fused;
    return sum + (pi)((int16_t)a * (int16_t)b) + (pi)((int16_t)(a >> 16) * (int16_t)(b >> 16));
}
#define fuses_pair_products() false

QD_INLINE pm pf_less(pf a, pf b) { return a < b; }
QD_INLINE pm pf_equal(pf a, pf b) { return a == b; }
QD_INLINE pm pf_differ(pf a, pf b) { return a != b; }
/* Adds one where `m` holds. */
QD_INLINE pi pi_count(pi a, pm m) { return a + m; }
QD_INLINE pm pi_less(pi a, pi b) { return (int32_t)a < (int32_t)b; }
QD_INLINE pf pf_select(pm m, pf yes, pf no) { return m ? yes : no; }
QD_INLINE unsigned pm_bits(pm m) { return m; }

/* The even, or the odd, lanes of `a` followed by those of `b`. */
QD_INLINE pi pi_even(pi a, pi b) { return (void)b, a; }
QD_INLINE pi pi_odd(pi a, pi b) { return (void)a, b; }
/* Indices are 0 to 15. */
QD_INLINE pf pf_lookup(const float *table, pi index) { return table[index & 15]; }

/* Lanes to be stored must fit the narrow type. */
QD_INLINE pi pi_load_u8(const uint8_t *p) { return *p; }
QD_INLINE pi pi_load_u16(const uint8_t *p) { return (pi)qd_load_uint(p, 2); }
QD_INLINE pf pf_load_bf16(const uint8_t *p) { return qd_bits_float(pi_load_u16(p) << 16); }
QD_INLINE void pi_store_u8(uint8_t *p, pi a) { *p = (uint8_t)a; }
QD_INLINE void pi_store_u16(uint8_t *p, pi a) { memcpy(p, &a, 2); }

/* These treat a part as bytes. Packing gives each lane of a, b, c and d one byte; it must fit. */
QD_INLINE pi pi_pack_bytes(pi a, pi b, pi c, pi d) {
    return (a & 255) | (b & 255) << 8 | (c & 255) << 16 | d << 24;
}
QD_INLINE pi pi_pack_signed_bytes(pi a, pi b, pi c, pi d) { return pi_pack_bytes(a, b, c, d); }
/* The low four bits of each byte, two to a byte. */
QD_INLINE void pi_store_nibbles(uint8_t *p, pi a) {
    pi_store_u16(p, (a & 15) | (a >> 4 & 0xf0) | (a >> 8 & 0xf00) | (a >> 12 & 0xf000));
}
QD_INLINE pi pi_min_bytes(pi a, pi b) {
    pi least = 0;
    for (pi byte = 255; byte; byte <<= 8)
        least |= QD_MIN(a & byte, b & byte);
    return least;
}
QD_INLINE uint64_t pi_byte_bits(pi a, int n) {
    a >>= n;
    return (a & 1) | (a >> 7 & 2) | (a >> 14 & 4) | (a >> 21 & 8);
}

static inline pf pf_load_f16(const uint8_t *p) {
    uint32_t half = pi_load_u16(p), rest = half & 0x7fff, sign = (half & 0x8000) << 16;
    if (rest < 0x400)
        return qd_bits_float(sign | qd_float_bits((float)rest * 0x1p-24f));
    uint32_t rebias = rest < 0x7c00 ? 112 : 224, quiet = rest > 0x7c00 ? 0x400000 : 0;
    return qd_bits_float(sign | quiet | ((rest << 13) + (rebias << 23)));
}

static inline void pf_store_f16(uint8_t *p, pf a) {
    uint32_t rest = qd_float_bits(a) & 0x7fffffff, half = 0x7c00;
    if (isnan(a))
        half = 0x7e00 | (rest >> 13 & 0x3ff);
    else if (fabsf(a) < 0x1p-14f)
        half = (uint32_t)rintf(fabsf(a) * 0x1p24f);
    else if (fabsf(a) < 65520.0f)
        half = (rest - (112u << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
    pi_store_u16(p, half | (qd_float_bits(a) >> 16 & 0x8000));
}

#endif
