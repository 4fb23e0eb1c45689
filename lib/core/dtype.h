/* Element types, and what each format calls them. */
#ifndef QD_CORE_DTYPE_H
#define QD_CORE_DTYPE_H

#include "core/base.h"

typedef enum qd_dtype {
    QD_F32,
    QD_F16,
    QD_BF16,
    QD_F64,
    QD_F8_E4M3,
    QD_F8_E5M2,
    QD_I8,
    QD_U8,
    QD_I16,
    QD_U16,
    QD_I32,
    QD_U32,
    QD_I64,
    QD_U64,
    QD_BOOL,
    QD_C64,
    QD_F8_E8M0,
    QD_DTYPE_COUNT
} qd_dtype;

/* An opaque type can be copied but not quantized. */
typedef enum qd_kind { QD_FLOAT, QD_SIGNED, QD_UNSIGNED, QD_OPAQUE } qd_kind;

typedef struct qd_dtype_traits {
    const char *name, *long_name, *safetensors;
    const char *numpy; /* without the byte order; NULL if numpy has none */
    size_t bytes;
    qd_kind kind;
    float largest;   /* the largest finite f32 that the type holds */
    float overflows; /* floats: the least magnitude that would round past `largest` */
} qd_dtype_traits;

extern const qd_dtype_traits qd_dtypes[QD_DTYPE_COUNT];

/* Takes any of a type's names, in any case. */
bool qd_dtype_parse(const char *name, qd_dtype *dtype);

#endif
