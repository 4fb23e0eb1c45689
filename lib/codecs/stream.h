/* Streaming kernels: the usual case of a scheme, from stored f32 or bf16 to codes and error figures
 * with nothing written between. Each gives the bytes of the scheme's general encoder, or gives up.
 */
#ifndef QD_CODECS_STREAM_H
#define QD_CODECS_STREAM_H

#include "codecs/tally.h"

enum { FAR_VALUES = 4096 };

/* Values as they are stored. Kernels are compiled for each `halves`. */
typedef struct qd_stored {
    const uint8_t *data;
    bool halves; /* bf16, and not f32 */
} qd_stored;

QD_INLINE qd_stored qd_stored_at(qd_stored in, size_t index) {
    return (qd_stored){in.data + index * (in.halves ? 2 : 4), in.halves};
}

QD_INLINE vf qd_stored_load(qd_stored in, size_t index) {
    const uint8_t *at = qd_stored_at(in, index).data;
    return in.halves ? vf_load_bf16(at) : vf_load(at);
}

/* Combines 32 values, in any order, into 16. Of bf16, the result's low half is noise. */
QD_INLINE vi qd_stored_pair(qd_stored in, size_t index, vi (*map)(vf), vi_combine combine) {
    vi words = vi_load(qd_stored_at(in, index).data);
    return combine(map(vi_as_float(words)), map(in.halves ? vi_as_float(vi_shl(words, 16))
                                                          : qd_stored_load(in, index + LANES)));
}

QD_INLINE vf qd_without_noise(qd_stored in, vi bits) {
    return vi_as_float(in.halves ? vi_mask(bits, -(1 << 16)) : bits);
}

/* Both passes over a strip call this for each 64 values. The first fetches every other line of the
 * strip after next, and the second all: the CPU drops a fetch when it is busy. */
QD_INLINE void qd_fetch_step(qd_stored in, qd_ahead ahead, size_t index, size_t every) {
    size_t width = in.halves ? 2 : 4;
    for (size_t line = 0; line < width; line += every)
        qd_fetch((qd_ahead){ahead.start + FAR_VALUES * width, width}, index + line * 64 / width);
}

/* Calls `kernel(in, measures, ...)` with constants for both. Scalar code streams nothing, so that
 * comparing it with the other sets holds these kernels to the general encoders. */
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

bool ISA(qd_stream_affine)(const qd_layout *, const qd_strip *, qd_dtype, const uint8_t *stored,
                           qd_sums *);
bool ISA(qd_stream_ternary)(const qd_layout *, const qd_strip *, qd_dtype, const uint8_t *stored,
                            qd_sums *);

#endif
