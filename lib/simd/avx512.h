/* The primitives of scalar.h for AVX-512 (F, BW, DQ, VL): one part of sixteen lanes. */
#ifndef QD_SIMD_AVX512_H
#define QD_SIMD_AVX512_H

#ifdef QD_EMULATE_AVX512
#include "simd/avx512_emulated.h"
#else
#include <immintrin.h>
#endif

#define ISA(name) name##_avx512
#define THIS_ISA QD_AVX512
#define PARTS 1

typedef __m512 pf;
typedef __m512i pi;
typedef __mmask16 pm;

#define pf_set _mm512_set1_ps
#define pi_set _mm512_set1_epi32
#define pi_load(p) _mm512_loadu_si512(p)
#define pi_store(p, a) _mm512_storeu_si512(p, a)
#define pi_stream(p, a) _mm512_stream_si512((void *)(p), a)
#define pf_bits _mm512_castps_si512
#define pi_as_float _mm512_castsi512_ps

#define pf_add _mm512_add_ps
#define pf_sub _mm512_sub_ps
#define pf_mul _mm512_mul_ps
#define pf_div _mm512_div_ps
#define pf_sqrt _mm512_sqrt_ps
#define pf_fma _mm512_fmadd_ps
#define pf_fnma _mm512_fnmadd_ps
#define pf_min _mm512_min_ps
#define pf_max _mm512_max_ps
#define pf_round(a) _mm512_roundscale_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)
#define pf_truncate _mm512_cvttps_epi32
#define pf_to_int _mm512_cvtps_epi32
#define pi_to_float _mm512_cvtepi32_ps

#define pi_add _mm512_add_epi32
#define pi_sub _mm512_sub_epi32
#define pi_and _mm512_and_si512
#define pi_or _mm512_or_si512
#define pi_xor _mm512_xor_si512
#define pi_min _mm512_min_epi32
#define pi_max _mm512_max_epi32
#define pi_max_unsigned _mm512_max_epu32
#define pi_max_halves _mm512_max_epi16
#define pi_max_unsigned_halves _mm512_max_epu16
#define pi_shl(a, n) _mm512_slli_epi32(a, (unsigned)(n))
#define pi_shr(a, n) _mm512_srli_epi32(a, (unsigned)(n))

#ifdef QD_EMULATE_AVX512
#define pi_add_pair_products(fused, sum, a, b) ((void)(fused), pi_add(sum, _mm512_madd_epi16(a, b)))
#define fuses_pair_products() false
#else
/* VNNI is named in assembly, so that the compiler uses it nowhere else. */
QD_INLINE pi pi_add_pair_products(bool fused, pi sum, pi a, pi b) {
    if (!fused)
        return pi_add(sum, _mm512_madd_epi16(a, b));
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#define fuses_pair_products() __builtin_cpu_supports("avx512vnni")
#endif

#define pf_less(a, b) _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ)
#define pf_equal(a, b) _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ)
#define pf_differ(a, b) _mm512_cmp_ps_mask(a, b, _CMP_NEQ_UQ)
#define pi_count(a, m) _mm512_mask_add_epi32(a, m, a, pi_set(1))
#define pi_less(a, b) _mm512_cmpgt_epi32_mask(b, a)
#define pf_select(m, yes, no) _mm512_mask_blend_ps(m, no, yes)
#define pm_bits(m) ((unsigned)(m))

#define EVEN_LANES _mm512_set_epi32(30, 28, 26, 24, 22, 20, 18, 16, 14, 12, 10, 8, 6, 4, 2, 0)
#define pi_even(a, b) _mm512_permutex2var_epi32(a, EVEN_LANES, b)
#define pi_odd(a, b) _mm512_permutex2var_epi32(a, pi_add(EVEN_LANES, pi_set(1)), b)
#define pf_lookup(table, index) _mm512_permutexvar_ps(index, _mm512_loadu_ps(table))

#define pi_load_u8(p) _mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)(p)))
#define pi_load_u16(p) _mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)(p)))
#define pi_store_u8(p, a) _mm_storeu_si128((void *)(p), _mm512_cvtepi32_epi8(a))
#define pi_store_u16(p, a) _mm256_storeu_si256((void *)(p), _mm512_cvtepi32_epi16(a))
#define pf_load_f16(p) _mm512_cvtph_ps(_mm256_loadu_si256((const void *)(p)))
#define pf_store_f16(p, a) _mm256_storeu_si256((void *)(p), _mm512_cvtps_ph(a, 0))

#define pi_min_bytes _mm512_min_epu8
#define pi_byte_bits(a, n) ((uint64_t)_mm512_test_epi8_mask(a, _mm512_set1_epi8((char)(1 << (n)))))

/* Packing works within each 128 bits, so the quarters are then put in order. */
#define IN_ORDER(a)                                                                                \
    _mm512_permutexvar_epi32(                                                                      \
        _mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0), a)
#define pi_pack_bytes(a, b, c, d)                                                                  \
    IN_ORDER(_mm512_packus_epi16(_mm512_packus_epi32(a, b), _mm512_packus_epi32(c, d)))
#define pi_pack_signed_bytes(a, b, c, d)                                                           \
    IN_ORDER(_mm512_packs_epi16(_mm512_packs_epi32(a, b), _mm512_packs_epi32(c, d)))
#define pi_store_nibbles(p, a)                                                                     \
    _mm256_storeu_si256((void *)(p), _mm512_cvtepi16_epi8(_mm512_maddubs_epi16(                    \
                                         pi_and(a, pi_set(0x0f0f0f0f)), pi_set(0x10011001))))

/* One shuffle, where widening and shifting are two. */
QD_INLINE pf pf_load_bf16(const uint8_t *p) {
    pi from = _mm512_slli_epi32(
        _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0), 16);
    return pi_as_float(_mm512_maskz_permutexvar_epi16(
        0xaaaaaaaa, from, _mm512_castsi256_si512(_mm256_loadu_si256((const void *)p))));
}

#endif
