#include <strings.h>

#include "schemes/strip.h"

QD_DECLARE_ISAS(qd_value_kernels, qd_values);
const qd_value_kernels *const qd_values[] = {QD_EACH_ISA(qd_values)};

QD_DECLARE_ISAS(qd_codec, qd_keep_codec);
QD_DECLARE_ISAS(qd_codec, qd_affine_codec);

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

const qd_scheme qd_schemes[] = {
    {"keep", "copied bit for bit", .codec = {QD_EACH_ISA(qd_keep_codec)}, .block_values = 1,
     .granularity = QD_NO_SCALES},
    WIDTHS(INT),
    UINT(1),
    WIDTHS(UINT),
};

const size_t qd_scheme_count = QD_COUNT(qd_schemes);
const qd_scheme *const qd_keep = &qd_schemes[0];

const qd_scheme *qd_scheme_find(const char *name) {
    for (size_t i = 0; i < qd_scheme_count; i++)
        if (!strcasecmp(name, qd_schemes[i].name))
            return &qd_schemes[i];
    return NULL;
}
