/* A codec in four steps, for callers that choose the codes themselves:
 *
 *     fit      the values of a span of columns  ->  its scales
 *     round    one column, under its scale      ->  its codes, and the values that they decode to
 *     pack     codes and scales                 ->  a strip's stored bytes, scales and zero points
 *     unpack   the reverse of pack
 *
 * The steps work on a panel: up to sixteen rows, one in each lane, so that a column is one vector.
 * Lanes never affect each other. Give the lanes that have no row values of zero.
 *
 * The columns that share a scale are a group. A span is what must be fitted at once: a whole block
 * of a block scheme, which may hold several groups, and otherwise one group.
 *
 * A scheme with a codebook rounds a vector of eight columns at once, in place of one column.
 *
 * Only *.simd.c files include this. They get a layout's steps from calibrate/steps.h. */
#ifndef QD_CODECS_STEPS_H
#define QD_CODECS_STEPS_H

#include "codecs/kernels.h"

enum { QD_VECTOR_COLS = 8 };

/* The scale of one group in each row of a panel, exactly as it is stored:
 *
 *     value = (the code's level - zero_point) * scale + offset
 *
 * Members that a scheme has no use for are zero. */
typedef struct qd_group_scale {
    vf scale, offset;
    vi zero_point;
    /* Block schemes keep the bits that `scale` and `offset` are computed from, for pack: the
     * factors of the block, and the multiples of them that this group takes. */
    vi d, dmin, k, j;
} qd_group_scale;

typedef struct qd_span {
    const vf *values; /* [cols] */
    size_t cols;      /* qd_span_cols(), or fewer at the end of a row */
    /* [cols]: what each column's squared error is multiplied by, or NULL for all alike. Weights are
     * above zero and near 1 on average over a row. Only method=mse reads them. */
    const float *weights;
    bool guessed; /* the weights were not measured, and are not worth a longer search */
} qd_span;

typedef struct qd_panel {
    vi *codes;              /* [layout->cols]; only pack needs to know what a code means */
    qd_group_scale *scales; /* [qd_row_groups()]; column c has scales[c / qd_group_cols()] */
} qd_panel;

/* Fills in the scales of the span's groups, qd_span_cols() / qd_group_cols() of them. Returns
 * faults; after a fatal one the scales are undefined. The layout must be one that qd_fits_spans().
 */
typedef unsigned qd_fit_step(const qd_layout *, const qd_span *, qd_group_scale *scales);
/* Returns exactly what the codes decode to. Any finite value is allowed: one beyond the scale's
 * range gets the nearest code. No state is kept, so columns may come in any order. */
typedef vf qd_round_step(const qd_layout *, const qd_group_scale *, vf values, vi *codes);
/* The same for QD_VECTOR_COLS columns that begin at a multiple of that. The code with the least
 * weighted squared error goes to the first column, and zero to the others. Columns past the end of
 * a row have a value and a weight of zero. */
typedef void qd_round_vector_step(const qd_layout *, const qd_group_scale *, const vf *values,
                                  const vf *weights, vi *codes, vf *decoded);
/* The strip is the panel's rows, whole, and is left as the codec's `encode` would leave it. Pack
 * pads a row's last block itself. It writes the strip's scales and zero points only if the layout
 * has a grid and qd_fits_spans(); other scales span rows, and so belong to the caller. */
typedef void qd_pack_step(const qd_layout *, const qd_panel *, const qd_strip *);
typedef void qd_unpack_step(const qd_layout *, const qd_strip *, const qd_panel *);
/* For a search: the scale whose levels are `stretch` times as far apart about the same middle, and
 * then moved by `shift` levels, as nearly as this group's own bits can say it. The result may not
 * be finite. */
typedef void qd_nudge_step(const qd_layout *, float stretch, float shift, qd_group_scale *);

struct qd_steps {
    qd_fit_step *fit;
    qd_nudge_step *nudge; /* NULL where a group's scale has no near neighbours */
    qd_round_step *round;
    qd_round_vector_step *round_vector; /* in place of `round` */
    qd_pack_step *pack;
    qd_unpack_step *unpack;
};

/* A scale that covers a row or more, and a cast's lack of one, make the whole row a group. */
static inline size_t qd_group_cols(const qd_layout *layout) {
    if (layout->recipe.granularity == QD_PER_BLOCK)
        return layout->run;
    return qd_has_grid(layout) ? QD_MIN(layout->run, layout->cols) : layout->cols;
}

static inline size_t qd_span_cols(const qd_layout *layout) {
    return layout->recipe.granularity == QD_PER_BLOCK ? layout->recipe.scheme->block_values
                                                      : qd_group_cols(layout);
}

/* This counts the groups that lie in the padding of a row's last block too. */
static inline size_t qd_row_groups(const qd_layout *layout) {
    return qd_round_up(layout->cols, qd_span_cols(layout)) / qd_group_cols(layout);
}

QD_INLINE bool qd_is_panel(const qd_layout *layout, const qd_strip *strip) {
    return strip->region.rows >= 1 && strip->region.rows <= LANES &&
           strip->region.cols == layout->cols;
}

/* In place of fit, for a layout with a grid: a panel's scales from those of its strip, which must
 * already be values of the recipe's `scale_dtype`. */
void ISA(qd_load_grid)(const qd_layout *, const qd_strip *, qd_group_scale *scales);
/* The reverse, for pack. It does nothing unless qd_fits_spans(). */
void ISA(qd_store_grid)(const qd_layout *, const qd_group_scale *scales, const qd_strip *);

/* Between a panel's columns and a row-major array [rows][cols] whose items have 1, 2 or 4 bytes.
 * Neither touches a byte past the array's end. Lanes without a row are loaded as zero. */
void ISA(qd_rows_to_lanes)(const void *array, size_t rows, size_t cols, size_t item_bytes,
                           vi *columns);
void ISA(qd_lanes_to_rows)(const vi *columns, size_t rows, size_t cols, size_t item_bytes,
                           void *array);

/* Pack and unpack for a layout with a grid whose codes are stored as qd_pack_bits() stores them. */
qd_pack_step ISA(qd_pack_integers);
qd_unpack_step ISA(qd_unpack_integers);

#endif
