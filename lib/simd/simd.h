/* Vectors of sixteen lanes on every instruction set: vf of f32, vi of 32-bit integers, vm of
 * truth values. One width means one order of operations, and so the same bits everywhere. A set's
 * header gives the primitives on its native registers (parts); this file joins the parts. */
#ifndef QD_SIMD_SIMD_H
#define QD_SIMD_SIMD_H

#include "simd/isa.h"

/* Scalar, sanitized and emulated code is many times as long as native code, and forcing it inline
 * would add minutes to a build. */
#if (defined(QD_ISA_avx512) || defined(QD_ISA_avx2) || defined(QD_ISA_neon)) &&                    \
    !defined(__SANITIZE_ADDRESS__) && !defined(QD_EMULATE_AVX512)
#define QD_INLINE static inline __attribute__((always_inline))
#define QD_UNROLL _Pragma("GCC unroll 16")
#define QD_UNROLL_WHOLLY _Pragma("GCC unroll 1024")
#else
#define QD_INLINE static inline
#define QD_UNROLL
#define QD_UNROLL_WHOLLY
#endif

#if defined(QD_ISA_avx512)
#include "simd/avx512.h"
#elif defined(QD_ISA_avx2)
#include "simd/avx2.h"
#elif defined(QD_ISA_neon)
#include "simd/neon.h"
#else
#include "simd/scalar.h"
#endif

#define LANES ((size_t)16)
#define PART_LANES (LANES / PARTS)
#define EACH_PART(i)                                                                               \
    QD_UNROLL                                                                                      \
    for (size_t i = 0; (i) < PARTS; (i)++)

typedef struct {
    pf p[PARTS];
} vf;
typedef struct {
    pi p[PARTS];
} vi;
typedef struct {
    pm p[PARTS];
} vm;

/* Defines a function whose result has `part` as its part i. */
#define LIFT(type, signature, part)                                                                \
    QD_INLINE type signature {                                                                     \
        type result;                                                                               \
        EACH_PART (i)                                                                              \
            result.p[i] = part;                                                                    \
        return result;                                                                             \
    }
#define LIFT1(to, from, name) LIFT(to, v##name(from a), p##name(a.p[i]))
#define LIFT2(to, from, name) LIFT(to, v##name(from a, from b), p##name(a.p[i], b.p[i]))
#define AT(pointer, size) ((pointer) + i * PART_LANES * (size))

LIFT(vf, vf_set(float x), pf_set(x))
LIFT(vi, vi_set(int32_t x), pi_set(x))
LIFT(vi, vi_load(const void *p), pi_load(AT((const uint8_t *)p, 4)))
LIFT(vi, vi_load_u8(const uint8_t *p), pi_load_u8(AT(p, 1)))
LIFT(vi, vi_load_u16(const uint8_t *p), pi_load_u16(AT(p, 2)))
LIFT(vf, vf_load_f16(const uint8_t *p), pf_load_f16(AT(p, 2)))
LIFT(vf, vf_load_bf16(const uint8_t *p), pf_load_bf16(AT(p, 2)))
LIFT1(vi, vf, f_bits)
LIFT1(vf, vi, i_as_float)
LIFT2(vf, vf, f_add)
LIFT2(vf, vf, f_sub)
LIFT2(vf, vf, f_mul)
LIFT2(vf, vf, f_div)
LIFT1(vf, vf, f_sqrt)
LIFT2(vf, vf, f_min)
LIFT2(vf, vf, f_max)
LIFT(vf, vf_fma(vf a, vf b, vf c), pf_fma(a.p[i], b.p[i], c.p[i]))
LIFT(vf, vf_fnma(vf a, vf b, vf c), pf_fnma(a.p[i], b.p[i], c.p[i]))
LIFT1(vf, vf, f_round)
LIFT1(vi, vf, f_truncate)
LIFT1(vi, vf, f_to_int)
LIFT1(vf, vi, i_to_float)
LIFT2(vi, vi, i_add)
LIFT2(vi, vi, i_sub)
LIFT2(vi, vi, i_and)
LIFT2(vi, vi, i_or)
LIFT2(vi, vi, i_xor)
LIFT2(vi, vi, i_min)
LIFT2(vi, vi, i_max)
LIFT2(vi, vi, i_max_unsigned)
LIFT2(vi, vi, i_max_halves)
LIFT2(vi, vi, i_max_unsigned_halves)
LIFT(vi, vi_shl(vi a, int n), pi_shl(a.p[i], n))
LIFT(vi, vi_shr(vi a, int n), pi_shr(a.p[i], n))
LIFT(vi, vi_add_pair_products(bool fused, vi sum, vi a, vi b),
     pi_add_pair_products(fused, sum.p[i], a.p[i], b.p[i]))
LIFT2(vm, vf, f_less)
LIFT2(vm, vf, f_equal)
LIFT2(vm, vf, f_differ)
LIFT2(vm, vi, i_less)
LIFT(vi, vi_count(vi a, vm m), pi_count(a.p[i], m.p[i]))
LIFT(vf, vf_select(vm m, vf yes, vf no), pf_select(m.p[i], yes.p[i], no.p[i]))
LIFT(vf, vf_lookup(const float *table, vi index), pf_lookup(table, index.p[i]))

/* Part k of `a` followed by `b`. */
#define JOINED(k) ((k) < PARTS ? a.p[(k) % PARTS] : b.p[(k) % PARTS])
LIFT(vi, vi_even(vi a, vi b), pi_even(JOINED(2 * i), JOINED(2 * i + 1)))
LIFT(vi, vi_odd(vi a, vi b), pi_odd(JOINED(2 * i), JOINED(2 * i + 1)))

QD_INLINE void vi_store(void *p, vi a) {
    EACH_PART (i)
        pi_store(AT((uint8_t *)p, 4), a.p[i]);
}
QD_INLINE void vi_stream(void *p, vi a) {
    EACH_PART (i)
        pi_stream(AT((uint8_t *)p, 4), a.p[i]);
}
QD_INLINE void vi_store_u8(uint8_t *p, vi a) {
    EACH_PART (i)
        pi_store_u8(AT(p, 1), a.p[i]);
}
QD_INLINE void vi_store_u16(uint8_t *p, vi a) {
    EACH_PART (i)
        pi_store_u16(AT(p, 2), a.p[i]);
}
QD_INLINE void vf_store_f16(uint8_t *p, vf a) {
    EACH_PART (i)
        pf_store_f16(AT(p, 2), a.p[i]);
}

/* A vi as 64 bytes. Packing four vectors at once costs less than narrowing each. */
#define NTH(k) v[(4 * i + (k)) / PARTS].p[(4 * i + (k)) % PARTS]
LIFT(vi, vi_pack_bytes(const vi v[4]), pi_pack_bytes(NTH(0), NTH(1), NTH(2), NTH(3)))
LIFT(vi, vi_pack_signed_bytes(const vi v[4]), pi_pack_signed_bytes(NTH(0), NTH(1), NTH(2), NTH(3)))
LIFT2(vi, vi, i_min_bytes)

QD_INLINE void vi_store_nibbles(uint8_t *p, vi a) {
    EACH_PART (i)
        pi_store_nibbles(AT(p, 2), a.p[i]);
}

/* Bit k is bit n of byte k. */
QD_INLINE uint64_t vi_byte_bits(vi a, int n) {
    uint64_t bits = 0;
    EACH_PART (i)
        bits |= pi_byte_bits(a.p[i], n) << (i * 4 * PART_LANES);
    return bits;
}

/* Bit k is lane k. */
QD_INLINE unsigned vm_bits(vm m) {
    unsigned bits = 0;
    EACH_PART (i)
        bits |= pm_bits(m.p[i]) << (i * PART_LANES);
    return bits;
}

#include "simd/derived.h"

#endif
