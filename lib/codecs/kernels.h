/* What the kernels of one instruction set call in each other. Only *.simd.c files include this. */
#ifndef QD_CODECS_KERNELS_H
#define QD_CODECS_KERNELS_H

#include "codecs/strip.h"
#include "simd/simd.h"

QD_INLINE const qd_codec *qd_codec_of(const qd_layout *layout) {
    return layout->recipe.scheme->codec[THIS_ISA];
}

/* The contract of every encoder and decoder: a strip is whole rows, or a piece of one row that
 * begins on a block and on a byte, and it has the buffers that its layout calls for. */
QD_INLINE bool qd_is_strip(const qd_layout *layout, const qd_strip *strip) {
    const qd_region *region = &strip->region;
    uint64_t step = QD_MAX(layout->recipe.scheme->block_values, 8); /* a power of two */
    return strip->count == region->rows * region->cols &&
           (region->cols == layout->cols || (region->rows == 1 && !(region->col & (step - 1)))) &&
           strip->codes[0] && (!qd_has_grid(layout) || (strip->scales && strip->zero_points));
}

/* Where to prefetch from: a copy of a strip's `ahead` that the compiler can keep in registers. */
typedef struct qd_ahead {
    uintptr_t start;
    size_t step;
} qd_ahead;

QD_INLINE qd_ahead qd_ahead_by(qd_ahead ahead, size_t values) {
    return (qd_ahead){ahead.start + values * ahead.step, ahead.step};
}

QD_INLINE qd_ahead qd_ahead_from(const qd_strip *strip, size_t index) {
    return qd_ahead_by((qd_ahead){strip->ahead, strip->ahead_step}, index);
}

/* Kernels run at the speed of memory only if memory is never idle, so every pass over a strip
 * prefetches some of the next strip. */
QD_INLINE void qd_fetch(qd_ahead ahead, size_t index) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie past the input's end */
    __builtin_prefetch((const void *)(ahead.start + index * ahead.step), 0, 2);
}

QD_INLINE void qd_fetch_output(const uint8_t *start, size_t bytes) {
    for (size_t at = 0; at < bytes; at += 4 * LANES)
        qd_fetch((qd_ahead){(uintptr_t)start, 1}, at);
}

/* The longest run to sum in f32: 32 values in each lane. */
#define QD_PARTIAL_VALUES ((size_t)512)

/* A division would cost more than reading the input. With `inverse` the rounded 1 / scale, this is
 * the correctly rounded x / scale (Markstein's correction) as long as nothing overflows or
 * underflows: so x must lie within the range of the codes, and the scale must be ordinary. */
QD_INLINE vf qd_quotient(vf x, vf scale, vf inverse) {
    vf q = vf_mul(x, inverse);
    return vf_fma(vf_fnma(q, scale, x), inverse, q);
}

QD_INLINE unsigned qd_ordinary_lanes(vf scale) {
    return vm_bits(vf_equal(scale, vf_clamp(scale, vf_set(0x1p-60f), vf_set(0x1p60f))));
}

/* The largest magnitude that ternary makes 0: just under threshold * scale, and at least zero. */
QD_INLINE vf qd_dead_zone(vf scale, float threshold) {
    return vi_as_float(
        vi_max(vi_sub(vf_bits(vf_mul(scale, vf_set(threshold))), vi_set(1)), vi_set(0)));
}

void ISA(qd_widen)(qd_dtype dtype, const uint8_t *stored, size_t count, float *values);
void ISA(qd_narrow)(qd_dtype dtype, const float *values, size_t count, uint8_t *stored);
void ISA(qd_round_scales)(const qd_recipe *recipe, float *scales, size_t count);

/* Decodes codes that are plain values of the layout's `code_dtype`. */
qd_strip_decoder ISA(qd_decode_plain);

QD_INLINE vf qd_saturate(vf x) { return vf_clamp(x, vf_set(-FLT_MAX), vf_set(FLT_MAX)); }

/* The largest magnitude; not finite if any value is not. */
float ISA(qd_absmax)(const float *values, size_t count);

/* These convert between the strip's stored rows and its `flat_codes`. There a code has a byte, or
 * two above 8 bits, and counts from the lowest code. */
void ISA(qd_pack_bits)(const qd_layout *layout, const qd_strip *strip);
void ISA(qd_unpack_bits)(const qd_layout *layout, const qd_strip *strip);

/* A copy that writes whole cache lines without reading them, which spares the input's bandwidth. */
void ISA(qd_stream_out)(const uint8_t *from, size_t bytes, uint8_t *to);

/* Fills `spread` with each value's scale. */
void ISA(qd_spread_scales)(const qd_layout *layout, const qd_strip *strip);

#endif
