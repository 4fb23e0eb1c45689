/* Blocks of sub-blocks, each with a small integer scale k and perhaps a minimum j, under f16
 * factors:
 *
 *     value = d * k * level - dmin * j
 *
 * A block of one sub-block has k = 1. */
#ifndef QD_CODECS_LATTICE_H
#define QD_CODECS_LATTICE_H

#include "codecs/lanes.h"

enum { MAX_STARTS = 20 };

/* A first guess. With a minimum: by how many levels the lowest and the highest value lie beyond the
 * ends. Without: the level of the value of largest magnitude. */
typedef struct qd_start {
    float low, high;
} qd_start;

typedef struct qd_lattice {
    size_t sub_values, subs;
    float lowest, highest; /* levels; the whole numbers between them, unless they are `uneven` */
    bool uneven;           /* qd_uneven_levels */
    int32_t least_k, most_k, k_bias; /* k + k_bias is stored; j is from 0 to most_k */
    bool has_minimum;
    /* Both even, and at least 4. Measured weights make the error rougher, and get all starts. */
    size_t usual_starts, start_count;
    qd_start starts[MAX_STARTS];
} qd_lattice;

extern const float ISA(qd_uneven_levels)[LANES];

unsigned ISA(qd_search_lattice)(const qd_lane_format *, const qd_layout *, const qd_lane_values *,
                                vi *items);
void ISA(qd_decode_lattice)(const qd_lane_format *, const qd_layout *, vi *items, vf *values);
void ISA(qd_lattice_scales)(const qd_lane_format *, const uint32_t *items, qd_scale *scales);

#endif
