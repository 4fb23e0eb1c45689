/* ggml's K-quants and its two 4-bit types with a codebook. Blocks hold 256 values, iq4_nl's 32:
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
#include "codecs/superblocks/superblock.h"

#define KERNELS                                                                                    \
    .fit = ISA(qd_fit_superblock), .read_group = ISA(qd_read_sub_block),                           \
    .encode = ISA(qd_encode_superblock), .decode = ISA(qd_decode_superblock)

#define RANGE(below, above)                                                                        \
    { .low = (below), .high = (above) }

/* Eight pairs (k, j) of 6 bits, in bytes 4 to 15. The first four k and the first four j have a byte
 * each. The other four pairs have their low 4 bits in the last four bytes, and their top 2 bits in
 * the spare bits of the first eight. */
/* clang-format off */
#define SIX_BIT_PAIRS \
    {.first = SUB_SCALES, .count = 4, .bits = 6, .at = 4, .width = 4}, \
    {.first = SUB_MINIMUMS, .count = 4, .bits = 6, .at = 8, .width = 4}, \
    {.first = SUB_SCALES + 4, .count = 4, .bits = 4, .at = 12, .width = 4}, \
    {.first = SUB_MINIMUMS + 4, .count = 4, .bits = 4, .at = 12, .shift = 4, .width = 4}, \
    {.first = SUB_SCALES + 4, .count = 4, .low_bit = 4, .bits = 2, .at = 4, .shift = 6, .width = 4}, \
    {.first = SUB_MINIMUMS + 4, .count = 4, .low_bit = 4, .bits = 2, .at = 8, .shift = 6, .width = 4}
/* clang-format on */

static const qd_superblock q2_k_superblock = {
    .sub_blocks = 16,
    .sub_values = 16,
    .min_level = 0,
    .max_level = 3,
    .has_minimum = true,
    .max_k = 15,
    .usual_starts = 6,
    QD_STARTS(RANGE(0.3f, 0.3f), RANGE(0.0f, 0.5f), RANGE(0.5f, 0.0f), RANGE(0.0f, 0.1f),
              RANGE(1.1f, 0.2f), RANGE(0.2f, 1.1f), RANGE(0.3f, 0.1f), RANGE(0.2f, 0.5f),
              RANGE(-0.9f, 0.2f), RANGE(0.8f, 0.5f), RANGE(-0.3f, 0.5f), RANGE(0.6f, -0.3f),
              RANGE(0.0f, 1.4f), RANGE(0.1f, -0.2f)),
};
static const qd_block_format q2_k = {
    KERNELS,
    .superblock = &q2_k_superblock,
    .fields = {{.first = SUB_SCALES, .count = 16, .bits = 4, .at = 0, .width = 16},
               {.first = SUB_MINIMUMS, .count = 16, .bits = 4, .at = 0, .shift = 4, .width = 16},
               {.first = CODES, .count = 256, .bits = 2, .at = 16, .width = 32},
               F16_FACTORS(2, 80)},
};
const qd_codec ISA(qd_q2_k_codec) = {QD_SUPERBLOCK_CODEC(q2_k)};

static const qd_superblock q3_k_superblock = {
    .sub_blocks = 16,
    .sub_values = 16,
    .min_level = -4,
    .max_level = 3,
    .min_k = -32,
    .max_k = 31,
    .k_bias = 32,
    .usual_starts = 4,
    QD_STARTS({.level = -4.1f}, {.level = -3.15f}, {.level = -4.65f}, {.level = -3.8f},
              {.level = -5.7f}, {.level = 4.65f}, {.level = -4.35f}, {.level = -2.95f},
              {.level = -3.35f}, {.level = -5}, {.level = 4.05f}, {.level = -2.05f},
              {.level = 5.9f}, {.level = -6.4f}),
};
static const qd_block_format q3_k = {
    KERNELS,
    .superblock = &q3_k_superblock,
    .fields = {{.first = CODES, .count = 256, .bits = 2, .at = 32, .width = 32},
               {.first = CODES, .count = 256, .low_bit = 2, .bits = 1, .at = 0, .width = 32},
               {.first = SUB_SCALES, .count = 16, .bits = 4, .at = 96, .width = 8},
               {.first = SUB_SCALES, .count = 16, .low_bit = 4, .bits = 2, .at = 104, .width = 4},
               F16_FACTORS(1, 108)},
};
const qd_codec ISA(qd_q3_k_codec) = {QD_SUPERBLOCK_CODEC(q3_k)};

static const qd_superblock q4_k_superblock = {
    .sub_blocks = 8,
    .sub_values = 32,
    .min_level = 0,
    .max_level = 15,
    .has_minimum = true,
    .max_k = 63,
    .usual_starts = 8,
    QD_STARTS(RANGE(0.1f, 0.1f), RANGE(0.4f, -0.2f), RANGE(-0.1f, 0.4f), RANGE(0.1f, -0.9f),
              RANGE(0.2f, -0.1f), RANGE(0.0f, 0.2f), RANGE(-0.9f, -0.9f), RANGE(-0.1f, -0.8f),
              RANGE(0.3f, -1.1f), RANGE(-0.2f, 0.7f), RANGE(0.8f, 0.2f), RANGE(0.5f, 0.4f),
              RANGE(-0.2f, -0.1f), RANGE(0.2f, 0.6f), RANGE(1.0f, -0.1f), RANGE(0.0f, 1.4f),
              RANGE(-0.7f, -1.1f), RANGE(-0.3f, 0.1f), RANGE(0.0f, -0.3f), RANGE(-1.1f, -0.8f)),
};
static const qd_block_format q4_k = {
    KERNELS,
    .superblock = &q4_k_superblock,
    .fields = {F16_FACTORS(2, 0),
               SIX_BIT_PAIRS,
               {.first = CODES, .count = 256, .bits = 4, .at = 16, .width = 32}},
};
const qd_codec ISA(qd_q4_k_codec) = {QD_SUPERBLOCK_CODEC(q4_k)};

static const qd_superblock q5_k_superblock = {
    .sub_blocks = 8,
    .sub_values = 32,
    .min_level = 0,
    .max_level = 31,
    .has_minimum = true,
    .max_k = 63,
    .usual_starts = 8,
    QD_STARTS(RANGE(0.1f, 0.1f), RANGE(-0.9f, 0.1f), RANGE(0.3f, -0.2f), RANGE(-0.2f, 0.3f),
              RANGE(-1.0f, -1.0f), RANGE(-0.8f, -0.2f), RANGE(-1.2f, 0.2f), RANGE(-0.2f, -0.1f),
              RANGE(-1.6f, -0.8f), RANGE(-0.8f, -1.1f), RANGE(0.2f, -0.1f), RANGE(-1.1f, -0.8f),
              RANGE(0.0f, 0.3f), RANGE(0.6f, -0.2f), RANGE(-0.9f, -1.6f), RANGE(-0.1f, 0.7f)),
};
static const qd_block_format q5_k = {
    KERNELS,
    .superblock = &q5_k_superblock,
    .fields = {F16_FACTORS(2, 0),
               SIX_BIT_PAIRS,
               {.first = CODES, .count = 256, .bits = 4, .at = 48, .width = 32},
               {.first = CODES, .count = 256, .low_bit = 4, .bits = 1, .at = 16, .width = 32}},
};
const qd_codec ISA(qd_q5_k_codec) = {QD_SUPERBLOCK_CODEC(q5_k)};

static const qd_superblock q6_k_superblock = {
    .sub_blocks = 16,
    .sub_values = 16,
    .min_level = -32,
    .max_level = 31,
    .min_k = -128,
    .max_k = 127,
    .usual_starts = 8,
    QD_STARTS({.level = -32}, {.level = -31}, {.level = -30}, {.level = -29}, {.level = -28},
              {.level = -27}, {.level = -26}, {.level = -32.4f}, {.level = -25}, {.level = -23.9f},
              {.level = -31.7f}, {.level = -30.7f}, {.level = -31.3f}, {.level = -22.9f}),
};
static const qd_block_format q6_k = {
    KERNELS,
    .superblock = &q6_k_superblock,
    .fields = {{.first = CODES, .count = 256, .bits = 4, .at = 0, .width = 64},
               {.first = CODES, .count = 256, .low_bit = 4, .bits = 2, .at = 128, .width = 32},
               {.first = SUB_SCALES, .count = 16, .bits = 8, .at = 192, .width = 16},
               F16_FACTORS(1, 208)},
};
const qd_codec ISA(qd_q6_k_codec) = {QD_SUPERBLOCK_CODEC(q6_k)};

#define IQ4_LEVELS                                                                                 \
    .min_level = -127, .max_level = 113, .has_codebook = true, .usual_starts = 12,                 \
    QD_STARTS({.level = -129}, {.level = 114}, {.level = -109}, {.level = -122}, {.level = -136},  \
              {.level = 122}, {.level = 109}, {.level = -103}, {.level = -147}, {.level = 91},     \
              {.level = -126}, {.level = 132}, {.level = -132}, {.level = -86}, {.level = 118},    \
              {.level = -118}, {.level = -141}, {.level = -157})

static const qd_superblock iq4_nl_superblock = {
    .sub_blocks = 1,
    .sub_values = 32,
    .max_k = 1,
    IQ4_LEVELS,
};
static const qd_block_format iq4_nl = {
    KERNELS,
    .superblock = &iq4_nl_superblock,
    .fields = {F16_FACTORS(1, 0), {.first = CODES, .count = 32, .bits = 4, .at = 2, .width = 16}},
};
const qd_codec ISA(qd_iq4_nl_codec) = {QD_SUPERBLOCK_CODEC(iq4_nl)};

static const qd_superblock iq4_xs_superblock = {
    .sub_blocks = 8,
    .sub_values = 32,
    .min_k = -32,
    .max_k = 31,
    .k_bias = 32,
    IQ4_LEVELS,
};
static const qd_block_format iq4_xs = {
    KERNELS,
    .superblock = &iq4_xs_superblock,
    .fields = {F16_FACTORS(1, 0),
               {.first = SUB_SCALES, .count = 8, .bits = 4, .at = 4, .width = 1},
               {.first = SUB_SCALES, .count = 8, .low_bit = 4, .bits = 2, .at = 2, .width = 1},
               {.first = CODES, .count = 256, .bits = 4, .at = 8, .width = 16}},
};
const qd_codec ISA(qd_iq4_xs_codec) = {QD_SUPERBLOCK_CODEC(iq4_xs)};
