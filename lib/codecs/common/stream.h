/* A streaming kernel takes the usual case of a scheme from stored f32 or bf16 values straight to
 * codes and error figures, with no buffer between. It gives the bytes of the scheme's general
 * encoder, or returns false. */
#ifndef QD_CODECS_STREAM_H
#define QD_CODECS_STREAM_H

#include "codecs/common/tally.h"

/* How far beyond the next strip's start these kernels prefetch. */
enum { FAR_VALUES = 4096 };

/* The contract of every streaming kernel. */
QD_INLINE bool qd_can_stream(const qd_layout *layout, qd_dtype dtype) {
    return (dtype == QD_F32 || dtype == QD_BF16) && layout->recipe.method == QD_MINMAX &&
           layout->recipe.scale_dtype == QD_F32;
}

/* Values as they are stored. Kernels are compiled for both values of `is_bf16`. */
typedef struct qd_stored {
    const uint8_t *data;
    bool is_bf16; /* otherwise f32 */
} qd_stored;

QD_INLINE qd_stored qd_stored_at(qd_stored in, size_t index) {
    return (qd_stored){in.data + index * (in.is_bf16 ? 2 : 4), in.is_bf16};
}

QD_INLINE vf qd_stored_load(qd_stored in, size_t index) {
    const uint8_t *at = qd_stored_at(in, index).data;
    return in.is_bf16 ? vf_load_bf16(at) : vf_load(at);
}

/* Extremes are found on the bits, of which bf16 has two values to a lane. */
typedef enum qd_extreme { QD_LARGEST, QD_HIGHEST, QD_LOWEST } qd_extreme;

QD_INLINE vi_combine qd_outer_of(qd_stored in, qd_extreme which) {
    if (which == QD_LOWEST)
        return in.is_bf16 ? vi_max_unsigned_halves : vi_max_unsigned;
    return in.is_bf16 ? vi_max_halves : vi_max;
}

/* Takes 32 values to one vector. Such vectors are joined by qd_outer_of(), and last of all go
 * through qd_extreme_of(). */
QD_INLINE vi qd_stored_pair(qd_stored in, size_t index, qd_extreme which) {
    int32_t mask = which != QD_LARGEST ? -1 : in.is_bf16 ? 0x7fff7fff : INT32_MAX;
    vi words = vi_mask(vi_load(qd_stored_at(in, index).data), mask);
    return in.is_bf16 ? words
                      : qd_outer_of(in, which)(
                            words, vi_mask(vf_bits(qd_stored_load(in, index + LANES)), mask));
}

QD_INLINE vf qd_extreme_of(qd_stored in, vi bits, qd_extreme which) {
    return vi_as_float(
        in.is_bf16 ? vi_mask(qd_outer_of(in, which)(bits, vi_shl(bits, 16)), -(1 << 16)) : bits);
}

/* Both passes over a strip call this for each 64 values, to prefetch the strip after the next. The
 * first pass asks for every other cache line. The second asks for all of them again, because a busy
 * CPU drops prefetches. */
QD_INLINE void qd_fetch_step(qd_stored in, qd_ahead ahead, size_t index, size_t every) {
    size_t width = in.is_bf16 ? 2 : 4;
    for (size_t line = 0; line < width; line += every)
        qd_fetch((qd_ahead){ahead.start + FAR_VALUES * width, width}, index + line * 64 / width);
}

/* For `count` values, a multiple of 64, what qd_stored_pair() gives for their magnitudes. */
QD_INLINE vi qd_largest_of(qd_stored in, size_t at, size_t count, qd_ahead ahead) {
    vi_combine larger = qd_outer_of(in, QD_LARGEST);
    vi largest = vi_set(0);
    for (size_t i = at; i < at + count; i += 4 * LANES) {
        qd_fetch_step(in, ahead, i, 2);
        largest = larger(largest, larger(qd_stored_pair(in, i, QD_LARGEST),
                                         qd_stored_pair(in, i + 2 * LANES, QD_LARGEST)));
    }
    return largest;
}

/* An extreme of each of sixteen blocks of 32 values. `ahead` may be NULL. */
QD_INLINE vf qd_block_extremes(qd_stored in, qd_extreme which, const qd_ahead *ahead) {
    vi each[LANES];
    QD_UNROLL
    for (size_t block = 0; block < LANES; block++) {
        if (ahead && block % 2 == 0)
            qd_fetch_step(in, *ahead, block * 2 * LANES, 2);
        each[block] = qd_stored_pair(in, block * 2 * LANES, which);
    }
    return qd_extreme_of(in, vi_reduce_each(each, qd_outer_of(in, which)), which);
}

/* QD_SPECIALISED calls `kernel(in, measures, ...)` with constants for the dtype and `measures`. The
 * scalar set has no streaming kernels, so a test that compares it with the other sets also compares
 * these kernels with the general encoders. */
#if PARTS == 16
#define QD_STREAM(name) NULL
#define QD_SPECIALISED(kernel, dtype, stored, measures, ...)                                       \
    kernel((qd_stored){stored, (dtype) == QD_BF16}, measures, __VA_ARGS__)
#else
#define QD_STREAM(name) name
#define QD_SPECIALISED(kernel, dtype, stored, measures, ...)                                       \
    ((dtype) == QD_BF16 ? ((measures) ? kernel((qd_stored){stored, true}, true, __VA_ARGS__)       \
                                      : kernel((qd_stored){stored, true}, false, __VA_ARGS__))     \
                        : ((measures) ? kernel((qd_stored){stored, false}, true, __VA_ARGS__)      \
                                      : kernel((qd_stored){stored, false}, false, __VA_ARGS__)))
#endif

qd_streamer ISA(qd_stream_affine);
qd_streamer ISA(qd_stream_ternary);

#endif
