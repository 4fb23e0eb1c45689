/* E2M1, the 4-bit float: a sign bit above one of eight sizes. Only *.simd.c files include this. */
#ifndef QD_CODECS_FP4_H
#define QD_CODECS_FP4_H

#include "codecs/kernels.h"

QD_INLINE vf qd_fp4_level(vi code) {
    static const float levels[LANES] = {0,     0.5f,  1,  1.5f,  2,  3,  4,  6,
                                        -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6};
    return vf_lookup(levels, code);
}

/* The sizes lie 1/2, then 1 and then 2 apart. Each spacing gives a code that is right in its own
 * range and no lower outside it. A tie goes to the even code. */
QD_INLINE vi qd_fp4_code(vf x) {
    vf size = vf_min(vf_abs(x), vf_set(6));
    vi code = vi_min(vf_to_int(vf_add(size, size)), vi_add(vf_to_int(size), vi_set(2)));
    code = vi_min(code, vi_add(vf_to_int(vf_mul(size, vf_set(0.5f))), vi_set(4)));
    return vi_or(code, vi_shr(vf_sign(x), 28));
}

#endif
