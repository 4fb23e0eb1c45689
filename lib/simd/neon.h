/* The primitives of scalar.h for AArch64 NEON: four parts of four lanes. */
#ifndef QD_SIMD_NEON_H
#define QD_SIMD_NEON_H

#include <arm_neon.h>

#define ISA(name) name##_neon
#define THIS_ISA QD_NEON
#define PARTS 4

typedef float32x4_t pf;
typedef uint32x4_t pi;
typedef uint32x4_t pm;

#define SIGNED vreinterpretq_s32_u32
#define UNSIGNED vreinterpretq_u32_s32

#define pf_set vdupq_n_f32
#define pi_set(x) vdupq_n_u32((uint32_t)(x))
#define pi_load(p) vreinterpretq_u32_u8(vld1q_u8((const uint8_t *)(p)))
#define pi_store(p, a) vst1q_u8((uint8_t *)(p), vreinterpretq_u8_u32(a))
#define pi_stream pi_store
#define pf_bits vreinterpretq_u32_f32
#define pi_as_float vreinterpretq_f32_u32

#define pf_add vaddq_f32
#define pf_sub vsubq_f32
#define pf_mul vmulq_f32
#define pf_div vdivq_f32
#define pf_sqrt vsqrtq_f32
#define pf_fma(a, b, c) vfmaq_f32(c, a, b)
#define pf_fnma(a, b, c) vfmsq_f32(c, a, b)
/* FMIN and FMAX treat NaN and signed zeros in their own way. */
#define pf_min(a, b) vbslq_f32(vcltq_f32(a, b), a, b)
#define pf_max(a, b) vbslq_f32(vcgtq_f32(a, b), a, b)
#define pf_round vrndnq_f32
#define pf_truncate(a) UNSIGNED(vcvtq_s32_f32(a))
#define pf_to_int(a) UNSIGNED(vcvtnq_s32_f32(a))
#define pi_to_float(a) vcvtq_f32_s32(SIGNED(a))

#define pi_add vaddq_u32
#define pi_sub vsubq_u32
#define pi_and vandq_u32
#define pi_or vorrq_u32
#define pi_xor veorq_u32
#define pi_min(a, b) UNSIGNED(vminq_s32(SIGNED(a), SIGNED(b)))
#define pi_max(a, b) UNSIGNED(vmaxq_s32(SIGNED(a), SIGNED(b)))
#define pi_max_unsigned vmaxq_u32
#define pi_max_halves(a, b)                                                                        \
    vreinterpretq_u32_s16(vmaxq_s16(vreinterpretq_s16_u32(a), vreinterpretq_s16_u32(b)))
#define pi_max_unsigned_halves(a, b)                                                               \
    vreinterpretq_u32_u16(vmaxq_u16(vreinterpretq_u16_u32(a), vreinterpretq_u16_u32(b)))
#define pi_shl(a, n) vshlq_u32(a, vdupq_n_s32(n))
#define pi_shr(a, n) vshlq_u32(a, vdupq_n_s32(-(n)))

QD_INLINE pi pi_add_pair_products(bool fused, pi sum, pi a, pi b) {
    (void)fused;
    int32x4_t low = vmlal_s16(SIGNED(sum), vmovn_s32(SIGNED(a)), vmovn_s32(SIGNED(b)));
    return UNSIGNED(vmlal_s16(low, vshrn_n_s32(SIGNED(a), 16), vshrn_n_s32(SIGNED(b), 16)));
}
#define fuses_pair_products() false

#define pf_less vcltq_f32
#define pf_equal vceqq_f32
#define pf_differ(a, b) vmvnq_u32(vceqq_f32(a, b))
#define pi_count vsubq_u32
#define pi_less(a, b) vcltq_s32(SIGNED(a), SIGNED(b))
#define pf_select vbslq_f32
#define pm_bits(m) vaddvq_u32(vandq_u32(m, (pi){1, 2, 4, 8}))

#define pi_even vuzp1q_u32
#define pi_odd vuzp2q_u32

QD_INLINE pf pf_lookup(const float *table, pi index) {
    pi bytes = vmlaq_n_u32(vdupq_n_u32(0x03020100), index, 0x04040404);
    uint8x16x4_t entries = vld1q_u8_x4((const uint8_t *)table);
    return vreinterpretq_f32_u8(vqtbl4q_u8(entries, vreinterpretq_u8_u32(bytes)));
}

#define pi_load_u8(p) vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(qd_load_uint(p, 4)))))
#define pi_load_u16(p) vmovl_u16(vreinterpret_u16_u8(vld1_u8(p)))
#define pi_store_u16(p, a) vst1_u8(p, vreinterpret_u8_u16(vmovn_u32(a)))
#define pf_load_f16(p) vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(p)))
#define pf_load_bf16(p) pi_as_float(vshll_n_u16(vreinterpret_u16_u8(vld1_u8(p)), 16))
#define pf_store_f16(p, a) vst1_u8(p, vreinterpret_u8_f16(vcvt_f16_f32(a)))

QD_INLINE uint8x16_t low_halves(pi a, pi b) {
    return vreinterpretq_u8_u16(vuzp1q_u16(vreinterpretq_u16_u32(a), vreinterpretq_u16_u32(b)));
}

QD_INLINE void pi_store_u8(uint8_t *p, pi a) {
    uint8x16_t words = low_halves(a, a);
    uint32_t bytes = vgetq_lane_u32(vreinterpretq_u32_u8(vuzp1q_u8(words, words)), 0);
    memcpy(p, &bytes, sizeof bytes);
}

#define BYTES vreinterpretq_u8_u32
#define pi_pack_bytes(a, b, c, d)                                                                  \
    vreinterpretq_u32_u8(vuzp1q_u8(low_halves(a, b), low_halves(c, d)))
#define pi_min_bytes(a, b) vreinterpretq_u32_u8(vminq_u8(BYTES(a), BYTES(b)))

#define pi_pack_signed_bytes pi_pack_bytes

QD_INLINE void pi_store_nibbles(uint8_t *p, pi a) {
    uint16x8_t pairs = vreinterpretq_u16_u32(a);
    vst1_u8(p, vsli_n_u8(vmovn_u16(pairs), vshrn_n_u16(pairs, 8), 4));
}

QD_INLINE uint64_t pi_byte_bits(pi a, int n) {
    uint8x16_t bits = vshlq_u8(vshrq_n_u8(BYTES(pi_shl(a, 7 - n)), 7),
                               (int8x16_t){0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7});
    return vaddv_u8(vget_low_u8(bits)) | (uint64_t)vaddv_u8(vget_high_u8(bits)) << 8;
}

#endif
