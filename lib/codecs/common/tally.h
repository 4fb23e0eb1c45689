/* The error figures of a strip, added up in registers while its values go by. */
#ifndef QD_CODECS_TALLY_H
#define QD_CODECS_TALLY_H

#include "codecs/kernels.h"

/* The most values for one tally, so that each lane adds up no more than 2,048 in f32. That is
 * enough for the longest rows of models. */
#define QD_MAX_TALLIED (2048 * LANES)

typedef struct qd_tally {
    vf signal, squared_error, absolute_error;
    vi max_error, nonzeros;
    size_t nonzero_bytes;
} qd_tally;

QD_INLINE qd_tally qd_tally_new(void) {
    return (qd_tally){vf_zero(), vf_zero(), vf_zero(), vi_set(0), vi_set(0), 0};
}

/* Leaves it to qd_tally_bytes() to count the values that are not zero. */
QD_INLINE void qd_tally_error(qd_tally *t, vf x, vf decoded) {
    vf error = vf_abs(vf_sub(x, decoded));
    t->signal = vf_fma(x, x, t->signal);
    t->squared_error = vf_fma(error, error, t->squared_error);
    t->absolute_error = vf_add(t->absolute_error, error);
    t->max_error = vi_max(t->max_error, vf_bits(error));
}

/* Counts the nonzeros among 64 values. Each has a byte, which is zero if it decodes to zero. */
QD_INLINE void qd_tally_bytes(qd_tally *t, vi bytes) {
    t->nonzero_bytes +=
        (size_t)__builtin_popcountll(vi_byte_bits(vi_min_bytes(bytes, vi_set(0x01010101)), 0));
}

QD_INLINE void qd_tally_add(qd_tally *t, vf x, vf decoded) {
    qd_tally_error(t, x, decoded);
    t->nonzeros = vi_count(t->nonzeros, vf_differ(decoded, vf_zero()));
}

/* Adds a tally of `count` values to `total`. False, and nothing added, if its squares were too
 * large or too small for f32. */
bool ISA(qd_tally_close)(const qd_tally *tally, size_t count, qd_sums *total);

#endif
