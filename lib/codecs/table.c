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

#define METHOD(name) (1u << QD_##name)
#define SEARCHED (METHOD(MINMAX) | METHOD(MSE))
/* Past 8 bits there are more levels than a histogram can tell apart. */
#define RANGED(b)                                                                                  \
    (SEARCHED | METHOD(PERCENTILE) | METHOD(SIGMA) | METHOD(MOVING_AVERAGE) |                      \
     ((b) <= 8 ? METHOD(ENTROPY) : 0))

#define AFFINE(b)                                                                                  \
    .codec = {QD_EACH_ISA(qd_affine_codec)}, .bits = (b), .methods = RANGED(b),                    \
    .uses = QD_USES_GRID | QD_USES_AFFINE | QD_USES_SCALES | QD_USES_METHOD | QD_USES_IMPORTANCE,  \
    .block_values = 1, .block_bits = (b), .granularity = (b) > 4 ? QD_PER_CHANNEL : QD_PER_GROUP,  \
    .group_size = 128, .reach = (float)((1 << ((b)-1)) - 1)
#define INT(b)                                                                                     \
    {                                                                                              \
        "int" #b, "signed integers with a scale", AFFINE(b),                                       \
            .code_dtype = (b) == 8    ? QD_I8                                                      \
                          : (b) == 16 ? QD_I16                                                     \
                                      : QD_U8,                                                     \
            .code_min = -(1 << ((b)-1)), .code_max = (1 << ((b)-1)) - 1                            \
    }
#define UINT(b)                                                                                    \
    {                                                                                              \
        "uint" #b, "unsigned integers with a scale and a zero point", AFFINE(b),                   \
            .code_dtype = (b) == 16 ? QD_U16 : QD_U8, .asymmetric = true,                          \
            .code_max = (1 << (b)) - 1                                                             \
    }
#define WIDTHS(row)                                                                                \
    row(2), row(3), row(4), row(5), row(6), row(7), row(8), row(9), row(10), row(11), row(12),     \
        row(13), row(14), row(15), row(16)

#define BLOCKS(id, b, values, bytes, group, by)                                                    \
    .name = #id, .codec = {QD_EACH_ISA(qd_##id##_codec)}, .bits = (b),                             \
    .uses = QD_USES_METHOD | QD_USES_IMPORTANCE, .methods = (by), .block_values = (values),        \
    .block_bits = 8 * (bytes), .code_dtype = QD_U8, .granularity = QD_PER_BLOCK,                   \
    .group_size = (group)
#define BLOCK(id, b, bytes) BLOCKS(id, b, 32, bytes, 32, SEARCHED)
#define BLOCK_0(id, b, bytes, lowest)                                                              \
    {                                                                                              \
        BLOCK(id, b, bytes), .summary = "ggml's blocks of 32 with a scale", .code_min = (lowest),  \
                             .code_max = (1 << ((b)-1)) - 1                                        \
    }
#define BLOCK_1(id, b, bytes)                                                                      \
    {                                                                                              \
        BLOCK(id, b, bytes), .summary = "ggml's blocks of 32 with a scale and a minimum",          \
                             .asymmetric = true, .code_max = (1 << (b)) - 1                        \
    }

/* Sixteen blocks are encoded at once, and a short strip would leave many lanes empty. */
#define LANED(...) BLOCKS(__VA_ARGS__), .whole_tiles = true
#define K_QUANT(id, b, bytes, group, minimum, narrower)                                            \
    {                                                                                              \
        LANED(id, b, 256, bytes, group, METHOD(MSE)),                                              \
            .summary = "ggml's K-quant: 256 values in sub-blocks with quantized scales",           \
            .asymmetric = (minimum), .fallback = #narrower                                         \
    }

#define CAST(id, dtype, b)                                                                         \
    {                                                                                              \
#id, "a plain cast",                                                                       \
            .codec = {QD_EACH_ISA(qd_cast_codec) }, .bits = (b), .block_values = 1,                \
                                                    .block_bits = (b), .code_dtype = (dtype),      \
                                                    .granularity = QD_NO_SCALES                    \
    }

#define SCALED (QD_USES_GRID | QD_USES_SCALES | QD_USES_METHOD)
#define FP8(id, dtype, largest)                                                                    \
    {                                                                                              \
#id, "8-bit floats with a scale",                                                          \
            .codec = {QD_EACH_ISA(qd_fp8_codec) },                                                 \
                      .bits = 8, .uses = SCALED,                                                   \
                      .methods = METHOD(MINMAX) | METHOD(MOVING_AVERAGE), .block_values = 1,       \
                      .block_bits = 8, .code_dtype = (dtype), .granularity = QD_PER_CHANNEL,       \
                      .group_size = 128, .reach = (largest)                                        \
    }

const qd_scheme qd_schemes[] = {
    {"keep", "copied bit for bit", .codec = {QD_EACH_ISA(qd_keep_codec)}, .block_values = 1,
     .granularity = QD_NO_SCALES},
    WIDTHS(INT),
    UINT(1),
    WIDTHS(UINT),
    BLOCK_0(q8_0, 8, 34, -127),
    BLOCK_0(q4_0, 4, 18, -8),
    BLOCK_1(q4_1, 4, 20),
    BLOCK_0(q5_0, 5, 22, -16),
    BLOCK_1(q5_1, 5, 24),
    K_QUANT(q2_k, 2, 84, 16, true, iq4_nl),
    K_QUANT(q3_k, 3, 110, 16, false, iq4_nl),
    K_QUANT(q4_k, 4, 144, 32, true, q5_0),
    K_QUANT(q5_k, 5, 176, 32, true, q5_1),
    K_QUANT(q6_k, 6, 210, 16, false, q8_0),
    {LANED(iq4_nl, 4, 32, 18, 32, METHOD(MSE)),
     .summary = "ggml's sixteen uneven levels, in blocks of 32"},
    {LANED(iq4_xs, 4, 256, 136, 32, METHOD(MSE)),
     .summary = "ggml's sixteen uneven levels, with quantized scales", .fallback = "iq4_nl"},
    {LANED(tq1_0, 2, 256, 54, 256, SEARCHED),
     .summary = "ggml's ternary blocks, five values to a byte", .fallback = "q4_0"},
    {LANED(tq2_0, 2, 256, 66, 256, SEARCHED),
     .summary = "ggml's ternary blocks, four values to a byte", .fallback = "q4_0"},
    {LANED(mxfp4, 4, 32, 17, 32, SEARCHED),
     .summary = "4-bit floats with a power of two for every 32"},
    {"ternary", "BitNet b1.58: -1, 0 or 1 times the mean magnitude",
     .codec = {QD_EACH_ISA(qd_ternary_codec)}, .bits = 2, .uses = SCALED | QD_USES_TRITS,
     .methods = SEARCHED, .block_values = 32, .block_bits = 32, .two_planes = true,
     .code_dtype = QD_U32, .granularity = QD_PER_GROUP, .group_size = 64, .code_min = -1,
     .code_max = 1, .reach = 1, .by_mean = true},
    {"binary", "the sign times the mean magnitude", .codec = {QD_EACH_ISA(qd_binary_codec)},
     .bits = 1, .uses = SCALED, .methods = METHOD(MINMAX), .block_values = 1, .block_bits = 1,
     .code_dtype = QD_U8, .granularity = QD_PER_GROUP, .group_size = 128, .code_min = -1,
     .code_max = 1, .reach = 1, .by_mean = true},
    CAST(f32, QD_F32, 32),
    CAST(f16, QD_F16, 16),
    CAST(bf16, QD_BF16, 16),
    FP8(fp8_e4m3, QD_F8_E4M3, 448),
    FP8(fp8_e5m2, QD_F8_E5M2, 57344),
    {"nf4", "QLoRA's sixteen normal levels with a scale", .codec = {QD_EACH_ISA(qd_nf4_codec)},
     .bits = 4, .uses = SCALED, .methods = METHOD(MINMAX), .block_values = 1, .block_bits = 4,
     .code_dtype = QD_U8, .granularity = QD_PER_GROUP, .group_size = 64, .reach = 1},
};

const size_t qd_scheme_count = QD_COUNT(qd_schemes);
const qd_scheme *const qd_keep = &qd_schemes[0];

const qd_scheme *qd_scheme_find(const char *name) {
    for (size_t i = 0; i < qd_scheme_count; i++)
        if (!strcasecmp(name, qd_schemes[i].name))
            return &qd_schemes[i];
    return NULL;
}
