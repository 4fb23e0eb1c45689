/* The primitives of scalar.h for AVX2 with FMA and F16C: two parts of eight lanes. */
#ifndef QD_SIMD_AVX2_H
#define QD_SIMD_AVX2_H

#include <immintrin.h>

#define ISA(name) name##_avx2
#define THIS_ISA QD_AVX2
#define PARTS 2

typedef __m256 pf;
typedef __m256i pi;
typedef __m256 pm;

#define pf_set _mm256_set1_ps
#define pi_set _mm256_set1_epi32
#define pi_load(p) _mm256_loadu_si256((const void *)(p))
#define pi_store(p, a) _mm256_storeu_si256((void *)(p), a)
#define pi_stream(p, a) _mm256_stream_si256((void *)(p), a)
#define pf_bits _mm256_castps_si256
#define pi_as_float _mm256_castsi256_ps

#define pf_add _mm256_add_ps
#define pf_sub _mm256_sub_ps
#define pf_mul _mm256_mul_ps
#define pf_div _mm256_div_ps
#define pf_sqrt _mm256_sqrt_ps
#define pf_fma _mm256_fmadd_ps
#define pf_fnma _mm256_fnmadd_ps
#define pf_min _mm256_min_ps
#define pf_max _mm256_max_ps
#define pf_round(a) _mm256_round_ps(a, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)
#define pf_truncate _mm256_cvttps_epi32
#define pf_to_int _mm256_cvtps_epi32
#define pi_to_float _mm256_cvtepi32_ps

#define pi_add _mm256_add_epi32
#define pi_sub _mm256_sub_epi32
#define pi_and _mm256_and_si256
#define pi_or _mm256_or_si256
#define pi_xor _mm256_xor_si256
#define pi_min _mm256_min_epi32
#define pi_max _mm256_max_epi32
#define pi_max_unsigned _mm256_max_epu32
#define pi_max_halves _mm256_max_epi16
#define pi_max_unsigned_halves _mm256_max_epu16
#define pi_shl _mm256_slli_epi32
#define pi_shr _mm256_srli_epi32

#define pi_add_pair_products(fused, sum, a, b) ((void)(fused), pi_add(sum, _mm256_madd_epi16(a, b)))
#define fuses_pair_products() false

#define pf_less(a, b) _mm256_cmp_ps(a, b, _CMP_LT_OQ)
#define pf_equal(a, b) _mm256_cmp_ps(a, b, _CMP_EQ_OQ)
#define pf_differ(a, b) _mm256_cmp_ps(a, b, _CMP_NEQ_UQ)
#define pi_count(a, m) pi_sub(a, pf_bits(m))
#define pi_less(a, b) pi_as_float(_mm256_cmpgt_epi32(b, a))
#define pf_select(m, yes, no) _mm256_blendv_ps(no, yes, m)
#define pm_bits(m) ((unsigned)_mm256_movemask_ps(m))

/* The shuffle works within 128-bit halves; the permutation puts its quarters in order. */
#define PICK(a, b, lanes)                                                                          \
    _mm256_permute4x64_epi64(pf_bits(_mm256_shuffle_ps(pi_as_float(a), pi_as_float(b), lanes)),    \
                             0xd8)
#define pi_even(a, b) PICK(a, b, 0x88)
#define pi_odd(a, b) PICK(a, b, 0xdd)

QD_INLINE pf pf_lookup(const float *table, pi index) {
    pf low = _mm256_permutevar8x32_ps(_mm256_loadu_ps(table), index);
    pf high = _mm256_permutevar8x32_ps(_mm256_loadu_ps(table + 8), index);
    return pf_select(pi_as_float(pi_shl(index, 28)), high, low);
}

QD_INLINE __m128i narrow_to_u16(pi a) {
    return _mm_packus_epi32(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1));
}

#define pi_load_u8(p) _mm256_cvtepu8_epi32(_mm_loadu_si64(p))
#define pi_load_u16(p) _mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)(p)))
#define pi_store_u16(p, a) _mm_storeu_si128((void *)(p), narrow_to_u16(a))
#define pf_load_f16(p) _mm256_cvtph_ps(_mm_loadu_si128((const void *)(p)))
#define pf_store_f16(p, a) _mm_storeu_si128((void *)(p), _mm256_cvtps_ph(a, 0))

/* Loading both halves of a register costs no arithmetic, so this is one shuffle. */
QD_INLINE pf pf_load_bf16(const uint8_t *p) {
    pi from = _mm256_setr_epi32(0x01008080, 0x03028080, 0x05048080, 0x07068080, 0x09088080,
                                0x0b0a8080, 0x0d0c8080, 0x0f0e8080);
    return pi_as_float(
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)p)), from));
}

QD_INLINE void pi_store_u8(uint8_t *p, pi a) {
    __m128i words = narrow_to_u16(a);
    _mm_storeu_si64(p, _mm_packus_epi16(words, words));
}

#define pi_min_bytes _mm256_min_epu8
#define pi_byte_bits(a, n) ((uint64_t)(uint32_t)_mm256_movemask_epi8(pi_shl(a, 7 - (n))))

#define IN_ORDER(a) _mm256_permutevar8x32_epi32(a, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
#define pi_pack_bytes(a, b, c, d)                                                                  \
    IN_ORDER(_mm256_packus_epi16(_mm256_packus_epi32(a, b), _mm256_packus_epi32(c, d)))
#define pi_pack_signed_bytes(a, b, c, d)                                                           \
    IN_ORDER(_mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d)))

QD_INLINE void pi_store_nibbles(uint8_t *p, pi a) {
    pi pairs = _mm256_maddubs_epi16(pi_and(a, pi_set(0x0f0f0f0f)), pi_set(0x10011001));
    _mm_storeu_si128((void *)p, _mm_packus_epi16(_mm256_castsi256_si128(pairs),
                                                 _mm256_extracti128_si256(pairs, 1)));
}

#endif
