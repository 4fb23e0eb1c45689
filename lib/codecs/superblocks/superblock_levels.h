/* The nearest level of a superblock to a value. The search and the final rounding share this. */
#ifndef QD_CODECS_SUPERBLOCK_LEVELS_H
#define QD_CODECS_SUPERBLOCK_LEVELS_H

#include "codecs/superblocks/superblock.h"

/* The levels of IQ4. */
static const float codebook[LANES] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                      1,    13,   25,  38,  53,  69,  89,  113};

/* To find the nearest level, the number line is cut into sixteen cells of width 12.5, from -106.5.
 * Each cell holds at most one boundary between two levels, so one comparison settles it. */
static const float boundaries[LANES] = {-115.5f, -93.5f, -74, -57,   -50,   -42, -28.5f, -16,
                                        -4.5f,   7,      19,  31.5f, 45.5f, 61,  79,     101};
static const float levels_below[LANES] = {-127, -104, -83, -65, -49, -49, -35, -22,
                                          -10,  1,    13,  25,  38,  53,  69,  89};
static const float levels_above[LANES] = {-104, -83, -65, -49, -49, -35, -22, -10,
                                          1,    13,  25,  38,  53,  69,  89,  113};
static const float codes_below[LANES] = {0, 1, 2, 3, 4, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14};
static const float codes_above[LANES] = {1, 2, 3, 4, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

/* ---- Rounding: level = nearest(x * inverse + offset) ---- */

typedef struct rounding {
    vf inverse, offset;
} rounding;

/* `low` must not be negative. Such floats are ordered as their bits are, and comparing them as
 * integers leaves the floating-point units free. */
QD_INLINE vf clamp_positive(vf a, float low, float high) {
    return vi_as_float(vi_min(vi_max(vf_bits(a), vf_bits(vf_set(low))), vf_bits(vf_set(high))));
}

QD_INLINE vf offset_level(const qd_superblock *t, vf x, rounding r) {
    return vf_round(clamp_positive(vf_fma(x, r.inverse, r.offset), 0, t->max_level));
}

QD_INLINE vf even_level(const qd_superblock *t, vf x, rounding r) {
    return vf_sub(clamp_positive(vf_fma(x, r.inverse, vf_set(ROUNDER)), ROUNDER + t->min_level,
                                 ROUNDER + t->max_level),
                  vf_set(ROUNDER));
}

QD_INLINE vf look_up(vf scaled, const float *below, const float *above) {
    vi cell = vf_truncate(clamp_positive(vf_fma(scaled, vf_set(0.08f), vf_set(8.52f)), 0, 15));
    return vf_select(vf_less(scaled, vf_lookup(boundaries, cell)), vf_lookup(below, cell),
                     vf_lookup(above, cell));
}

QD_INLINE vf codebook_level(const qd_superblock *t, vf x, rounding r) {
    (void)t;
    return look_up(vf_mul(x, r.inverse), levels_below, levels_above);
}

QD_INLINE rounding rounding_for(vf scale, vf minimum) {
    vf inverse = vf_inverse(scale);
    return (rounding){inverse, vf_mul(minimum, inverse)};
}

#endif
