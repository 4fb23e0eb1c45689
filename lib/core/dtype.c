#include "core/dtype.h"

#include <strings.h>

const qd_dtype_traits qd_dtypes[QD_DTYPE_COUNT] = {
    [QD_F32] = {"f32", "float32", "F32", "f4", 4, QD_FLOAT, FLT_MAX, INFINITY},
    [QD_F16] = {"f16", "float16", "F16", "f2", 2, QD_FLOAT, 65504.0f, 65520.0f},
    [QD_BF16] = {"bf16", "bfloat16", "BF16", NULL, 2, QD_FLOAT, 0x1.fep127f, 0x1.ffp127f},
    [QD_F64] = {"f64", "float64", "F64", "f8", 8, QD_FLOAT, FLT_MAX, INFINITY},
    [QD_F8_E4M3] = {"f8_e4m3", "float8_e4m3fn", "F8_E4M3", NULL, 1, QD_FLOAT, 448.0f, 464.0f},
    [QD_F8_E5M2] = {"f8_e5m2", "float8_e5m2", "F8_E5M2", NULL, 1, QD_FLOAT, 57344.0f, 61440.0f},
    [QD_I8] = {"i8", "int8", "I8", "i1", 1, QD_SIGNED, 0, 0},
    [QD_U8] = {"u8", "uint8", "U8", "u1", 1, QD_UNSIGNED, 0, 0},
    [QD_I16] = {"i16", "int16", "I16", "i2", 2, QD_SIGNED, 0, 0},
    [QD_U16] = {"u16", "uint16", "U16", "u2", 2, QD_UNSIGNED, 0, 0},
    [QD_I32] = {"i32", "int32", "I32", "i4", 4, QD_SIGNED, 0, 0},
    [QD_U32] = {"u32", "uint32", "U32", "u4", 4, QD_UNSIGNED, 0, 0},
    [QD_I64] = {"i64", "int64", "I64", "i8", 8, QD_SIGNED, 0, 0},
    [QD_U64] = {"u64", "uint64", "U64", "u8", 8, QD_UNSIGNED, 0, 0},
    [QD_BOOL] = {"bool", "bool", "BOOL", "b1", 1, QD_OPAQUE, 0, 0},
    [QD_C64] = {"c64", "complex64", "C64", "c8", 8, QD_OPAQUE, 0, 0},
    [QD_F8_E8M0] = {"f8_e8m0", "float8_e8m0fnu", "F8_E8M0", NULL, 1, QD_OPAQUE, 0, 0},
};

bool qd_dtype_parse(const char *name, qd_dtype *dtype) {
    static const struct {
        const char *name;
        qd_dtype dtype;
    } spellings[] = {{"fp32", QD_F32},         {"float", QD_F32},
                     {"fp16", QD_F16},         {"half", QD_F16},
                     {"fp64", QD_F64},         {"double", QD_F64},
                     {"fp8_e4m3", QD_F8_E4M3}, {"float8_e4m3", QD_F8_E4M3},
                     {"fp8_e5m2", QD_F8_E5M2}};
    static const char torch[] = "torch."; /* as str(tensor.dtype) gives it */
    if (strncasecmp(name, torch, strlen(torch)) == 0)
        name += strlen(torch);
    for (*dtype = 0; *dtype < QD_DTYPE_COUNT; ++*dtype)
        if (!strcasecmp(name, qd_dtypes[*dtype].name) ||
            !strcasecmp(name, qd_dtypes[*dtype].long_name))
            return true;
    for (size_t i = 0; i < QD_COUNT(spellings); i++) {
        *dtype = spellings[i].dtype;
        if (!strcasecmp(name, spellings[i].name))
            return true;
    }
    return false;
}
