#include <strings.h>

#include "codecs/strip.h"

QD_DECLARE_ISAS(qd_value_kernels, qd_values);
const qd_value_kernels *const qd_values[] = {QD_EACH_ISA(qd_values)};

QD_DECLARE_ISAS(qd_codec, qd_keep_codec);
QD_DECLARE_ISAS(qd_codec, qd_affine_codec);
QD_DECLARE_ISAS(qd_codec, qd_binary_codec);
QD_DECLARE_ISAS(qd_codec, qd_ternary_codec);
QD_DECLARE_ISAS(qd_codec, qd_cast_codec);
QD_DECLARE_ISAS(qd_codec, qd_fp8_codec);
QD_DECLARE_ISAS(qd_codec, qd_fp4_codec);
QD_DECLARE_ISAS(qd_codec, qd_nf4_codec);
QD_DECLARE_ISAS(qd_codec, qd_q8_0_codec);
QD_DECLARE_ISAS(qd_codec, qd_q4_0_codec);
QD_DECLARE_ISAS(qd_codec, qd_q4_1_codec);
QD_DECLARE_ISAS(qd_codec, qd_q5_0_codec);
QD_DECLARE_ISAS(qd_codec, qd_q5_1_codec);
QD_DECLARE_ISAS(qd_codec, qd_q2_k_codec);
QD_DECLARE_ISAS(qd_codec, qd_q3_k_codec);
QD_DECLARE_ISAS(qd_codec, qd_q4_k_codec);
QD_DECLARE_ISAS(qd_codec, qd_q5_k_codec);
QD_DECLARE_ISAS(qd_codec, qd_q6_k_codec);
QD_DECLARE_ISAS(qd_codec, qd_iq4_nl_codec);
QD_DECLARE_ISAS(qd_codec, qd_iq4_xs_codec);
QD_DECLARE_ISAS(qd_codec, qd_tq1_0_codec);
QD_DECLARE_ISAS(qd_codec, qd_tq2_0_codec);
QD_DECLARE_ISAS(qd_codec, qd_mxfp4_codec);
QD_DECLARE_ISAS(qd_codec, qd_nvfp4_codec);
QD_DECLARE_ISAS(qd_codec, qd_q1_0_codec);
QD_DECLARE_ISAS(qd_codec, qd_iq1_s_codec);
QD_DECLARE_ISAS(qd_codec, qd_iq1_m_codec);
QD_DECLARE_ISAS(qd_codec, qd_iq2_xxs_codec);
QD_DECLARE_ISAS(qd_codec, qd_iq2_xs_codec);
QD_DECLARE_ISAS(qd_codec, qd_iq2_s_codec);
QD_DECLARE_ISAS(qd_codec, qd_iq3_xxs_codec);
QD_DECLARE_ISAS(qd_codec, qd_iq3_s_codec);

#define METHOD(name) (1u << QD_##name)
#define MINMAX_OR_MSE (METHOD(MINMAX) | METHOD(MSE))
/* Past 8 bits there are more levels than a histogram can tell apart, so entropy is left out. */
#define INTEGER_METHODS(b)                                                                         \
    (MINMAX_OR_MSE | METHOD(PERCENTILE) | METHOD(SIGMA) | METHOD(MOVING_AVERAGE) |                 \
     ((b) <= 8 ? METHOD(ENTROPY) : 0))

/* The macros below give the members that the rows of one family share. */
#define CODEC(id) .codec = {QD_EACH_ISA(qd_##id##_codec)}
#define BITS_EACH(b) .bits = (b), .block_values = 1, .block_bits = (b)
#define GRID_OPTIONS (QD_USES_GRID | QD_USES_SCALES | QD_USES_METHOD)

#define INTEGERS(b)                                                                                \
    CODEC(affine), BITS_EACH(b),                                                                   \
        .methods = INTEGER_METHODS(b), .uses = GRID_OPTIONS | QD_USES_AFFINE | QD_USES_IMPORTANCE, \
        .granularity = (b) > 4 ? QD_PER_CHANNEL : QD_PER_GROUP, .group_size = 128,                 \
        .max_level = (float)((1 << ((b)-1)) - 1)
#define INT(b)                                                                                     \
    {                                                                                              \
        .name = "int" #b, .summary = "signed integers with a scale", INTEGERS(b),                  \
        .code_dtype = (b) == 8    ? QD_I8                                                          \
                      : (b) == 16 ? QD_I16                                                         \
                                  : QD_U8,                                                         \
        .code_min = -(1 << ((b)-1)), .code_max = (1 << ((b)-1)) - 1                                \
    }
#define UINT(b)                                                                                    \
    {                                                                                              \
        .name = "uint" #b, .summary = "unsigned integers with a scale and a zero point",           \
        INTEGERS(b), .code_dtype = (b) == 16 ? QD_U16 : QD_U8, .asymmetric = true,                 \
        .code_max = (1 << (b)) - 1                                                                 \
    }
#define WIDTHS(row)                                                                                \
    row(2), row(3), row(4), row(5), row(6), row(7), row(8), row(9), row(10), row(11), row(12),     \
        row(13), row(14), row(15), row(16)

#define BLOCKS(id)                                                                                 \
    .name = #id, CODEC(id), .uses = QD_USES_METHOD | QD_USES_IMPORTANCE, .code_dtype = QD_U8,      \
    .granularity = QD_PER_BLOCK
#define BLOCK_BYTES(bytes) .block_bits = (8 * (bytes))
#define BLOCKS_OF_32(id) BLOCKS(id), .block_values = 32, .group_size = 32
#define WITH_SCALE(id)                                                                             \
    BLOCKS_OF_32(id), .summary = "ggml's blocks of 32 with a scale", .methods = MINMAX_OR_MSE
#define WITH_MINIMUM(id)                                                                           \
    BLOCKS_OF_32(id), .summary = "ggml's blocks of 32 with a scale and a minimum",                 \
                      .methods = MINMAX_OR_MSE, .asymmetric = true
/* Sixteen blocks are encoded at once, and a short strip would leave many lanes empty. */
#define BLOCKS_OF_256(id) BLOCKS(id), .block_values = 256, .whole_tiles = true
#define K_QUANT(id)                                                                                \
    BLOCKS_OF_256(id), .methods = METHOD(MSE),                                                     \
                       .summary = "ggml's K-quant: 256 values in sub-blocks with quantized scales"
#define CODEBOOK(id, b, group)                                                                     \
    BLOCKS_OF_256(id), .bits = (b), .group_size = (group), .methods = METHOD(MSE),                 \
                       .fallback = "iq4_nl", .needs_importance = true,                             \
                       .summary = "ggml's words of a codebook, with quantized scales"
#define TERNARY_BLOCKS(id)                                                                         \
    BLOCKS_OF_256(id), .bits = 2, .group_size = 256, .methods = MINMAX_OR_MSE, .fallback = "q4_0"

#define SIGNS                                                                                      \
    .granularity = QD_PER_GROUP, .code_min = -1, .code_max = 1, .max_level = 1, .by_mean = true
#define CAST .summary = "a plain cast", CODEC(cast), .granularity = QD_NO_SCALES
#define FP8                                                                                        \
    .summary = "8-bit floats with a scale", CODEC(fp8), BITS_EACH(8), .uses = GRID_OPTIONS,        \
    .methods = METHOD(MINMAX) | METHOD(MOVING_AVERAGE), .granularity = QD_PER_CHANNEL,             \
    .group_size = 128

const qd_scheme qd_schemes[] = {
    {.name = "keep",
     .summary = "copied bit for bit",
     CODEC(keep),
     .block_values = 1,
     .granularity = QD_NO_SCALES},
    WIDTHS(INT),
    UINT(1),
    WIDTHS(UINT),
    {WITH_SCALE(q8_0), .bits = 8, BLOCK_BYTES(34), .code_min = -127, .code_max = 127},
    {WITH_SCALE(q4_0), .bits = 4, BLOCK_BYTES(18), .code_min = -8, .code_max = 7},
    {WITH_MINIMUM(q4_1), .bits = 4, BLOCK_BYTES(20), .code_max = 15},
    {WITH_SCALE(q5_0), .bits = 5, BLOCK_BYTES(22), .code_min = -16, .code_max = 15},
    {WITH_MINIMUM(q5_1), .bits = 5, BLOCK_BYTES(24), .code_max = 31},
    {K_QUANT(q2_k), .bits = 2, BLOCK_BYTES(84), .group_size = 16, .asymmetric = true,
     .fallback = "iq4_nl"},
    {K_QUANT(q3_k), .bits = 3, BLOCK_BYTES(110), .group_size = 16, .fallback = "iq4_nl"},
    {K_QUANT(q4_k), .bits = 4, BLOCK_BYTES(144), .group_size = 32, .asymmetric = true,
     .fallback = "q5_0"},
    {K_QUANT(q5_k), .bits = 5, BLOCK_BYTES(176), .group_size = 32, .asymmetric = true,
     .fallback = "q5_1"},
    {K_QUANT(q6_k), .bits = 6, BLOCK_BYTES(210), .group_size = 16, .fallback = "q8_0"},
    {BLOCKS_OF_32(iq4_nl), .summary = "ggml's sixteen uneven levels, in blocks of 32", .bits = 4,
     BLOCK_BYTES(18), .methods = METHOD(MSE), .whole_tiles = true},
    {BLOCKS_OF_256(iq4_xs), .summary = "ggml's sixteen uneven levels, with quantized scales",
     .bits = 4, BLOCK_BYTES(136), .group_size = 32, .methods = METHOD(MSE), .fallback = "iq4_nl"},
    {TERNARY_BLOCKS(tq1_0), .summary = "ggml's ternary blocks, five values to a byte",
     BLOCK_BYTES(54)},
    {TERNARY_BLOCKS(tq2_0), .summary = "ggml's ternary blocks, four values to a byte",
     BLOCK_BYTES(66)},
    {BLOCKS_OF_32(mxfp4), .summary = "4-bit floats with a power of two for every 32", .bits = 4,
     BLOCK_BYTES(17), .methods = MINMAX_OR_MSE, .whole_tiles = true},
    {BLOCKS(nvfp4), .summary = "4-bit floats with an 8-bit float for every 16", .bits = 4,
     .block_values = 64, .group_size = 16, BLOCK_BYTES(36), .fallback = "iq4_nl",
     .methods = METHOD(MSE), .whole_tiles = true},
    {BLOCKS(q1_0), .summary = "ggml's signs, with the mean magnitude of every 128", .bits = 1,
     .block_values = 128, .group_size = 128, BLOCK_BYTES(18), .fallback = "iq4_nl",
     .methods = MINMAX_OR_MSE, .whole_tiles = true},
    {CODEBOOK(iq1_s, 1, 32), BLOCK_BYTES(50)},
    {CODEBOOK(iq1_m, 1, 16), BLOCK_BYTES(56)},
    {CODEBOOK(iq2_xxs, 2, 32), BLOCK_BYTES(66)},
    {CODEBOOK(iq2_xs, 2, 16), BLOCK_BYTES(74)},
    {CODEBOOK(iq2_s, 2, 16), BLOCK_BYTES(82)},
    {CODEBOOK(iq3_xxs, 3, 32), BLOCK_BYTES(98)},
    {CODEBOOK(iq3_s, 3, 32), BLOCK_BYTES(110)},
    {.name = "ternary",
     .summary = "BitNet b1.58: -1, 0 or 1 times the mean magnitude",
     CODEC(ternary),
     SIGNS,
     .bits = 2,
     .uses = GRID_OPTIONS | QD_USES_TRITS,
     .methods = MINMAX_OR_MSE,
     .block_values = 32,
     .block_bits = 32,
     .two_planes = true,
     .code_dtype = QD_U32,
     .group_size = 64},
    {.name = "binary",
     .summary = "the sign times the mean magnitude",
     CODEC(binary),
     SIGNS,
     BITS_EACH(1),
     .uses = GRID_OPTIONS,
     .methods = METHOD(MINMAX),
     .code_dtype = QD_U8,
     .group_size = 128},
    {.name = "f32", CAST, BITS_EACH(32), .code_dtype = QD_F32},
    {.name = "f16", CAST, BITS_EACH(16), .code_dtype = QD_F16},
    {.name = "bf16", CAST, BITS_EACH(16), .code_dtype = QD_BF16},
    {.name = "fp8_e4m3", FP8, .code_dtype = QD_F8_E4M3, .max_level = 448},
    {.name = "fp8_e5m2", FP8, .code_dtype = QD_F8_E5M2, .max_level = 57344},
    {.name = "fp4_e2m1",
     .summary = "4-bit floats with a scale",
     CODEC(fp4),
     BITS_EACH(4),
     .uses = GRID_OPTIONS | QD_USES_IMPORTANCE,
     .methods = MINMAX_OR_MSE,
     .code_dtype = QD_U8,
     .granularity = QD_PER_GROUP,
     .group_size = 16,
     .max_level = 6,
     .is_fp4 = true},
    {.name = "nf4",
     .summary = "QLoRA's sixteen normal levels with a scale",
     CODEC(nf4),
     BITS_EACH(4),
     .uses = GRID_OPTIONS,
     .methods = METHOD(MINMAX),
     .code_dtype = QD_U8,
     .granularity = QD_PER_GROUP,
     .group_size = 64,
     .max_level = 1},
};

const size_t qd_scheme_count = QD_COUNT(qd_schemes);
const qd_scheme *const qd_keep = &qd_schemes[0];

const qd_scheme *qd_scheme_find(const char *name) {
    for (size_t i = 0; i < qd_scheme_count; i++)
        if (!strcasecmp(name, qd_schemes[i].name))
            return &qd_schemes[i];
    return NULL;
}
