/* The scheme table. Option checks, sizes, containers and tests all read it, so a new scheme
 * is one codec and one row. */
#ifndef QD_CODECS_SCHEME_H
#define QD_CODECS_SCHEME_H

#include <assert.h>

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

/* What can go wrong in a kernel. All but an underflow, where small values become zero, end a job.
 */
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

typedef struct qd_steps qd_steps;
typedef struct qd_block_format qd_block_format;

/* Writes the strip's codes, and returns faults. For a scheme with a grid, the values are finite and
 * the strip already has its scales. */
typedef unsigned qd_strip_encoder(const qd_layout *, const qd_strip *, const float *values);
typedef void qd_strip_decoder(const qd_layout *, const qd_strip *, float *values);
/* Reads the scales of one stored block, one for each of its sub-blocks. */
typedef void qd_scale_reader(const qd_layout *, const uint8_t *block, qd_scale *scales);
/* Fits with minmax, encodes and, unless `sums` is NULL, measures f32 or bf16 values in one pass.
 * It returns false for a strip that it cannot take; `encode` then overwrites what it wrote. */
typedef bool qd_streamer(const qd_layout *, const qd_strip *, qd_dtype, const uint8_t *stored,
                         qd_sums *sums);

/* A scheme's kernels for one instruction set. */
typedef struct qd_codec {
    qd_strip_encoder *encode;
    qd_strip_decoder *decode;
    qd_streamer *stream;   /* optional */
    const qd_steps *steps; /* the same codec a column at a time: see steps.h */
    /* Only for block schemes. */
    qd_scale_reader *block_scales;
    const qd_block_format *format;
} qd_codec;

typedef struct qd_scheme {
    const char *name, *summary;
    const qd_codec *codec[QD_ISA_COUNT];
    int bits;
    unsigned uses;    /* QD_USES_* */
    unsigned methods; /* a bit for each qd_method that it takes */

    /* A row is stored as whole blocks, then padded to a whole byte, in each plane. */
    unsigned block_values, block_bits;
    bool two_planes;
    qd_dtype code_dtype;
    const char *fallback;  /* a scheme of smaller blocks, for a container with no padding */
    bool whole_tiles;      /* its codec is faster on a whole tile than on strips */
    bool needs_importance; /* without it a model loses much, so a job warns */

    /* Defaults. For a block scheme, `group_size` values share a scale. */
    bool asymmetric;
    qd_granularity granularity;
    unsigned group_size;

    int32_t code_min, code_max;
    float max_level; /* a symmetric scale is the largest magnitude divided by this */
    bool by_mean;    /* the scale is the mean magnitude instead */
    bool is_fp4;     /* its levels are those of codecs/fp4.h, and not whole numbers */
} qd_scheme;

extern const qd_scheme qd_schemes[];
extern const size_t qd_scheme_count;
/* The scheme of plain values, of any dtype. */
extern const qd_scheme *const qd_keep;

/* Ignores case. NULL if there is none. */
const qd_scheme *qd_scheme_find(const char *name);

#endif
