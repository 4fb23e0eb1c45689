/* The scheme table. Option checks, sizes, containers and tests all read it, so a new scheme
 * is one codec and one row. */
#ifndef QD_CODECS_SCHEME_H
#define QD_CODECS_SCHEME_H

#include "core/dtype.h"
#include "simd/isa.h"

typedef enum qd_granularity {
    QD_PER_TENSOR,
    QD_PER_CHANNEL,
    QD_PER_GROUP,
    QD_PER_BLOCK, /* the scales lie among the codes */
    QD_NO_SCALES,
} qd_granularity;

typedef enum qd_method {
    QD_MINMAX,
    QD_PERCENTILE,
    QD_SIGMA,
    QD_MSE,
    QD_ENTROPY,
    QD_MOVING_AVERAGE,
    QD_METHOD_COUNT
} qd_method;

/* Sets of options that a scheme may take. */
enum {
    QD_USES_GRID = 1 << 0, /* granularity, axis, group_size, calibration */
    QD_USES_AFFINE = 1 << 1,
    QD_USES_SCALES = 1 << 2,
    QD_USES_TRITS = 1 << 3,
    QD_USES_METHOD = 1 << 4,
    QD_USES_IMPORTANCE = 1 << 5,
};

/* What an encoder met. */
enum {
    QD_FAULT_NONFINITE = 1 << 0,
    QD_FAULT_OVERFLOW = 1 << 1,
    QD_FAULT_MEMORY = 1 << 2,
    QD_FAULT_UNDERFLOW = 1 << 3,
    QD_FATAL_FAULTS = QD_FAULT_UNDERFLOW - 1,
};

typedef struct qd_layout qd_layout;
typedef struct qd_strip qd_strip;
typedef struct qd_sums qd_sums;

typedef struct qd_codec {
    /* Returns faults. A scheme with a grid is given finite values and its scales. */
    unsigned (*encode)(const qd_layout *, const qd_strip *, const float *values);
    void (*decode)(const qd_layout *, const qd_strip *, float *values);
    /* Block schemes: the scales of one block, one for each of its sub-blocks. */
    void (*block_scales)(const qd_layout *, const uint8_t *block, qd_scale *scales);
    /* Optional, for minmax. Fits, encodes and, unless `sums` is NULL, measures f32 or bf16 values
     * in one go. If it gives up, the general way overwrites what it wrote. */
    bool (*stream)(const qd_layout *, const qd_strip *, qd_dtype, const uint8_t *stored,
                   qd_sums *sums);
} qd_codec;

typedef struct qd_scheme {
    const char *name, *summary;
    const qd_codec *codec[QD_ISA_COUNT];
    int bits;
    unsigned uses;
    unsigned methods; /* 1 << qd_method */

    /* A row is stored as whole blocks, then padded to a whole byte, in each plane. */
    unsigned block_values, block_bits;
    bool two_planes;
    qd_dtype code_dtype;
    const char *fallback; /* a scheme of smaller blocks, for a container with no padding */
    bool whole_tiles;     /* its codec is better given a tile at once than strips */

    /* Defaults. For a block scheme, `group_size` values share a scale. */
    bool asymmetric;
    qd_granularity granularity;
    unsigned group_size;

    int32_t code_min, code_max;
    float reach;  /* a symmetric scale is absmax / reach, */
    bool by_mean; /* or else the mean magnitude */
} qd_scheme;

extern const qd_scheme qd_schemes[];
extern const size_t qd_scheme_count;
/* Plain values of any dtype. */
extern const qd_scheme *const qd_keep;

/* Ignores case. NULL if there is none. */
const qd_scheme *qd_scheme_find(const char *name);

#endif
