/* ggml's K-quants and its two 4-bit types of uneven levels. Blocks hold 256 values, iq4_nl's 32:
 *
 *     q2_k    16 x (k, j) of 4 bits   2-bit codes                       d  dmin
 *     q3_k    the codes' top bits     their low 2     16 x k of 6 bits  d
 *     q4_k    d  dmin   8 x (k, j) of 6 bits                       4-bit codes
 *     q5_k    d  dmin   8 x (k, j) of 6 bits   the codes' top bits   their low 4
 *     q6_k    the codes' low 4 bits   their top 2     16 x k (i8)       d
 *     iq4_nl  d                       4-bit codes
 *     iq4_xs  d  8 x k of 6 bits      4-bit codes
 *
 * The starts were picked greedily from a fine grid: each is the one that, added to those before it,
 * most lowered the error on Student-t samples and on SmolLM2's weights. */
#include "codecs/lattice.h"

/* Fields are {first, count, from, bits, at, shift, span}. */
#define CODES(from, bits, at, span)                                                                \
    { 0, 256, from, bits, at, 0, span }
#define HALVES(count, at)                                                                          \
    { FACTORS, count, 0, 16, at, 0, 1 }
/* The first four of each have a byte, whose spare bits hold the top of the last four. */
#define SIX_BIT_PAIRS                                                                              \
    {SUB_SCALES, 4, 0, 6, 4, 0, 4}, {SUB_MINIMUMS, 4, 0, 6, 8, 0, 4},                              \
        {SUB_SCALES + 4, 4, 0, 4, 12, 0, 4}, {SUB_MINIMUMS + 4, 4, 0, 4, 12, 4, 4},                \
        {SUB_SCALES + 4, 4, 4, 2, 4, 6, 4}, {                                                      \
        SUB_MINIMUMS + 4, 4, 4, 2, 8, 6, 4                                                         \
    }

#define STARTS(usual, ...)                                                                         \
    .usual_starts = (usual), .starts = {__VA_ARGS__},                                              \
    .start_count = QD_COUNT(((qd_start[]){__VA_ARGS__}))
#define FORMAT(name, ...)                                                                          \
    static const qd_lane_format name = {                                                           \
        ISA(qd_search_lattice), ISA(qd_decode_lattice), &name##_lattice, {__VA_ARGS__}};           \
    QD_LANE_CODEC(name, ISA(qd_lattice_scales))

static const qd_lattice q2_k_lattice = {
    16,
    16,
    0,
    3,
    .most_k = 15,
    .has_minimum = true,
    STARTS(6, {0.3f, 0.3f}, {0.0f, 0.5f}, {0.5f, 0.0f}, {0.0f, 0.1f}, {1.1f, 0.2f}, {0.2f, 1.1f},
           {0.3f, 0.1f}, {0.2f, 0.5f}, {-0.9f, 0.2f}, {0.8f, 0.5f}, {-0.3f, 0.5f}, {0.6f, -0.3f},
           {0.0f, 1.4f}, {0.1f, -0.2f})};
FORMAT(q2_k, {SUB_SCALES, 32, 0, 4, 0, 0, 16}, CODES(0, 2, 16, 32), HALVES(2, 80));

static const qd_lattice q3_k_lattice = {
    16,
    16,
    -4,
    3,
    .least_k = -32,
    .most_k = 31,
    .k_bias = 32,
    STARTS(4, {-4.1f, 0}, {-3.15f, 0}, {-4.65f, 0}, {-3.8f, 0}, {-5.7f, 0}, {4.65f, 0}, {-4.35f, 0},
           {-2.95f, 0}, {-3.35f, 0}, {-5, 0}, {4.05f, 0}, {-2.05f, 0}, {5.9f, 0}, {-6.4f, 0})};
FORMAT(q3_k, CODES(0, 2, 32, 32), CODES(2, 1, 0, 32), {SUB_SCALES, 16, 0, 4, 96, 0, 8},
       {SUB_SCALES, 16, 4, 2, 104, 0, 4}, HALVES(1, 108));

static const qd_lattice q4_k_lattice = {
    32,
    8,
    0,
    15,
    .most_k = 63,
    .has_minimum = true,
    STARTS(8, {0.1f, 0.1f}, {0.4f, -0.2f}, {-0.1f, 0.4f}, {0.1f, -0.9f}, {0.2f, -0.1f},
           {0.0f, 0.2f}, {-0.9f, -0.9f}, {-0.1f, -0.8f}, {0.3f, -1.1f}, {-0.2f, 0.7f}, {0.8f, 0.2f},
           {0.5f, 0.4f}, {-0.2f, -0.1f}, {0.2f, 0.6f}, {1.0f, -0.1f}, {0.0f, 1.4f}, {-0.7f, -1.1f},
           {-0.3f, 0.1f}, {0.0f, -0.3f}, {-1.1f, -0.8f})};
FORMAT(q4_k, HALVES(2, 0), SIX_BIT_PAIRS, CODES(0, 4, 16, 32));

static const qd_lattice q5_k_lattice = {
    32,
    8,
    0,
    31,
    .most_k = 63,
    .has_minimum = true,
    STARTS(8, {0.1f, 0.1f}, {-0.9f, 0.1f}, {0.3f, -0.2f}, {-0.2f, 0.3f}, {-1.0f, -1.0f},
           {-0.8f, -0.2f}, {-1.2f, 0.2f}, {-0.2f, -0.1f}, {-1.6f, -0.8f}, {-0.8f, -1.1f},
           {0.2f, -0.1f}, {-1.1f, -0.8f}, {0.0f, 0.3f}, {0.6f, -0.2f}, {-0.9f, -1.6f},
           {-0.1f, 0.7f})};
FORMAT(q5_k, HALVES(2, 0), SIX_BIT_PAIRS, CODES(0, 4, 48, 32), CODES(4, 1, 16, 32));

static const qd_lattice q6_k_lattice = {
    16,
    16,
    -32,
    31,
    .least_k = -128,
    .most_k = 127,
    STARTS(8, {-32, 0}, {-31, 0}, {-30, 0}, {-29, 0}, {-28, 0}, {-27, 0}, {-26, 0}, {-32.4f, 0},
           {-25, 0}, {-23.9f, 0}, {-31.7f, 0}, {-30.7f, 0}, {-31.3f, 0}, {-22.9f, 0})};
FORMAT(q6_k, CODES(0, 4, 0, 64), CODES(4, 2, 128, 32), {SUB_SCALES, 16, 0, 8, 192, 0, 16},
       HALVES(1, 208));

#define UNEVEN                                                                                     \
    -127, 113, true,                                                                               \
        STARTS(12, {-129, 0}, {114, 0}, {-109, 0}, {-122, 0}, {-136, 0}, {122, 0}, {109, 0},       \
               {-103, 0}, {-147, 0}, {91, 0}, {-126, 0}, {132, 0}, {-132, 0}, {-86, 0}, {118, 0},  \
               {-118, 0}, {-141, 0}, {-157, 0})
static const qd_lattice iq4_nl_lattice = {32, 1, UNEVEN, .most_k = 1};
FORMAT(iq4_nl, HALVES(1, 0), {0, 32, 0, 4, 2, 0, 16});

static const qd_lattice iq4_xs_lattice = {32,           8,           UNEVEN, .least_k = -32,
                                          .most_k = 31, .k_bias = 32};
FORMAT(iq4_xs, HALVES(1, 0), {SUB_SCALES, 8, 0, 4, 4, 0, 1}, {SUB_SCALES, 8, 4, 2, 2, 0, 1},
       CODES(0, 4, 8, 16));
