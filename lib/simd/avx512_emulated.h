/* AVX-512 through SIMDe, so that any CPU with AVX2 can test avx512.h. The conversions that SIMDe
 * 0.7 lacks are made of their AVX2 halves. Only test builds include this. */
#ifndef QD_SIMD_AVX512_EMULATED_H
#define QD_SIMD_AVX512_EMULATED_H

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

/* SIMDe 0.7 gives this alias the wrong parameters. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

/* Defines `name` as `half` applied to the low, then to the high, half of its argument. */
#define BY_HALVES(name, to, to_half, from, from_half, half)                                        \
    static inline to name(from a) {                                                                \
        from_half in[2];                                                                           \
        memcpy(in, &a, sizeof a);                                                                  \
        to_half out[2] = {half(in[0]), half(in[1])};                                               \
        to result;                                                                                 \
        memcpy(&result, out, sizeof result);                                                       \
        return result;                                                                             \
    }

#define WIDEN_U8(a) _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(a))
#define NARROW_U16(a) _mm_packus_epi32(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1))
#define NARROW_U8(a) _mm_cvtsi128_si64(_mm_packus_epi16(NARROW_U16(a), NARROW_U16(a)))
#define NARROW_F16(a) _mm256_cvtps_ph(a, 0)

BY_HALVES(emulate_truncate, __m512i, __m256i, __m512, __m256, _mm256_cvttps_epi32)
BY_HALVES(emulate_to_int, __m512i, __m256i, __m512, __m256, _mm256_cvtps_epi32)
BY_HALVES(emulate_to_float, __m512, __m256, __m512i, __m256i, _mm256_cvtepi32_ps)
BY_HALVES(emulate_widen_u8, __m512i, __m256i, __m128i, long long, WIDEN_U8)
BY_HALVES(emulate_widen_u16, __m512i, __m256i, __m256i, __m128i, _mm256_cvtepu16_epi32)
BY_HALVES(emulate_widen_f16, __m512, __m256, __m256i, __m128i, _mm256_cvtph_ps)
BY_HALVES(emulate_narrow_u8, __m128i, long long, __m512i, __m256i, NARROW_U8)
BY_HALVES(emulate_narrow_u16, __m256i, __m128i, __m512i, __m256i, NARROW_U16)
BY_HALVES(emulate_narrow_f16, __m256i, __m128i, __m512, __m256, NARROW_F16)

/* NOLINTBEGIN(bugprone-reserved-identifier): these stand in for the compiler's own names */
#undef _mm512_cvttps_epi32
#undef _mm512_cvtps_epi32
#undef _mm512_cvtepi32_ps
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#undef _mm512_stream_si512
#define _mm512_stream_si512 _mm512_storeu_si512
#define _mm512_cvttps_epi32 emulate_truncate
#define _mm512_cvtps_epi32 emulate_to_int
#define _mm512_cvtepi32_ps emulate_to_float
#define _mm512_cvtepu8_epi32 emulate_widen_u8
#define _mm512_cvtepu16_epi32 emulate_widen_u16
#define _mm512_cvtph_ps emulate_widen_f16
#define _mm512_cvtepi32_epi8 emulate_narrow_u8
#define _mm512_cvtepi32_epi16 emulate_narrow_u16
#define _mm512_cvtps_ph(a, rounding) emulate_narrow_f16(a)
/* NOLINTEND(bugprone-reserved-identifier) */

#endif
