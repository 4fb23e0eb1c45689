/* A scheme applied to a shape: which values share a scale, and which bytes hold them.
 *
 * A tensor is seen as rows: the last axis is the row, and the other axes count rows. The values
 * that share one scale are a unit. A unit lies in memory as one or more runs of consecutive values.
 * A layout has a grid if its scales are stored apart from its codes, as an array with one for each
 * unit. Block schemes have no grid: their scales lie inside their blocks. */
#ifndef QD_CODECS_LAYOUT_H
#define QD_CODECS_LAYOUT_H

#include "codecs/inputs.h"
#include "codecs/scheme.h"
#include "core/shape.h"

typedef enum qd_storage { QD_DENSE, QD_SPARSE, QD_SMALLEST } qd_storage;

extern const char *const qd_granularity_names[];
extern const char *const qd_method_names[QD_METHOD_COUNT];
extern const char *const qd_storage_names[];

/* A scheme and its options, before they meet a tensor. */
typedef struct qd_recipe {
    const qd_scheme *scheme;
    bool symmetric;
    bool granularity_chosen; /* the user chose it, so it holds for a 1-D tensor too */
    qd_granularity granularity;
    int axis;
    uint64_t group_size;
    qd_method method;
    double percentile, sigma;
    float threshold;
    qd_storage storage;
    bool by_rule; /* a rule named the tensor */
    /* What a container may ask for. Scales are rounded to their dtype before codes are chosen. */
    qd_dtype scale_dtype;
    bool offset_codes;          /* codes count from the lowest, and are not in two's complement */
    bool packs_zero_points;     /* as offset codes, in 32-bit words that run down each column */
    bool packs_row_zero_points; /* as offset codes, in bytes that run along each row */
    /* A symmetric scale has the sign that takes the largest magnitude to the lowest code, so that
     * no code goes unused. Only for groups of integers. */
    bool signs_scales;
    bool scales_cache; /* its outputs are keys or values, which are cached as scaled fp8 */
    qd_inputs inputs;
    unsigned group_rows; /* the rows that share a group's scale, if more than one */
    /* Scales of E4M3 are stored times this. It is found as the run starts. */
    float global_scale;
} qd_recipe;

/* The scheme's defaults. */
qd_recipe qd_recipe_for(const qd_scheme *scheme);

struct qd_layout {
    qd_recipe recipe; /* with the granularity settled and the axis counted from 0 */
    qd_shape shape;
    qd_dtype dtype; /* of the original values */
    qd_dtype code_dtype;
    unsigned block_bits;
    uint64_t numel, rows, cols, row_bytes;
    uint64_t units, row_units; /* in all, and with groups or blocks in each row */
    uint64_t run;              /* the length of a unit's runs */
    uint64_t nonzeros;         /* with sparse storage */
};

bool qd_layout_init(qd_layout *layout, const qd_recipe *recipe, const qd_shape *shape,
                    qd_dtype dtype, qd_error *error);
/* Plain row-major values. */
qd_layout qd_layout_plain(const qd_shape *shape, qd_dtype dtype);

static inline bool qd_is_quantized(const qd_layout *layout) {
    return layout->recipe.granularity != QD_NO_SCALES;
}
/* Whether the scales are stored apart from the codes. */
static inline bool qd_has_grid(const qd_layout *layout) {
    return layout->recipe.granularity <= QD_PER_GROUP;
}

/* False where rows share scales, as with one scale for a tensor. A panel cannot fit those: the
 * caller finds them first, and loads them with qd_load_grid(). */
static inline bool qd_fits_spans(const qd_layout *layout) {
    qd_granularity granularity = layout->recipe.granularity;
    return (granularity != QD_PER_TENSOR && granularity != QD_PER_CHANNEL &&
            !layout->recipe.group_rows) ||
           (granularity == QD_PER_CHANNEL && layout->units == layout->rows &&
            layout->run == layout->cols);
}

/* ---- Stored bytes ---- */

typedef enum qd_part {
    QD_CODES,
    QD_SCALES,
    QD_ZERO_POINTS,
    QD_ROW_OFFSETS,
    /* Each of these is one number. */
    QD_GLOBAL_SCALE,
    QD_INPUT_SCALE,
    QD_CACHE_SCALE,
    QD_PART_COUNT
} qd_part;

typedef struct qd_entry {
    qd_dtype dtype;
    qd_shape shape;
    uint64_t bytes;
} qd_entry;

/* False, with `bytes` 0, if the layout has no such part. */
bool qd_layout_entry(const qd_layout *layout, qd_part part, qd_entry *entry);
uint64_t qd_layout_bytes(const qd_layout *layout);
qd_dtype qd_zero_point_dtype(const qd_layout *layout);
/* How many rows share a word of packed zero points. */
static inline unsigned qd_word_rows(const qd_layout *layout) {
    return 32 / (unsigned)layout->recipe.scheme->bits;
}
/* The bytes of one row's zero points, where they are packed along it. */
static inline uint64_t qd_row_zero_point_bytes(const qd_layout *layout) {
    return qd_ceil_div(layout->row_units * (unsigned)layout->recipe.scheme->bits, 8);
}
/* The zero point of every unit of a symmetric layout. */
int32_t qd_symmetric_zero_point(const qd_scheme *scheme);

/* ---- Pieces ---- */

/* Whole rows, or a piece of one row: either way, consecutive values and consecutive codes. */
typedef struct qd_region {
    uint64_t row, col, rows, cols;
} qd_region;

static inline uint64_t qd_region_first(const qd_layout *layout, const qd_region *region) {
    return region->row * layout->cols + region->col;
}

/* Where the region's codes begin in a plane, and how many bytes they take there. */
uint64_t qd_codes_offset(const qd_layout *layout, const qd_region *region);
uint64_t qd_codes_bytes(const qd_layout *layout, const qd_region *region);
/* The count of values with each row padded to whole blocks. */
uint64_t qd_padded_values(const qd_layout *layout, const qd_region *region);

/* The size of a piece of about `target` values that splits no block or byte of codes, and, with
 * `whole_units`, no unit. That can make it larger. */
qd_region qd_piece_size(const qd_layout *layout, uint64_t target, bool whole_units);
uint64_t qd_piece_count(const qd_region *whole, const qd_region *size);
qd_region qd_piece(const qd_region *whole, const qd_region *size, uint64_t index);
/* Whether each unit is a single run. */
bool qd_units_contiguous(const qd_layout *layout);

/* `count` values in runs of `length`, of which the last may be short. They belong to the units
 * from `unit` on. */
typedef struct qd_runs {
    uint64_t unit;
    size_t length, count;
} qd_runs;

enum { QD_MAX_RUNS = 512 };

/* The runs that begin at value `at` of the tensor. They are at most QD_MAX_RUNS, and cover at most
 * `left` values, so callers go on from the end of each result. */
qd_runs qd_runs_at(const qd_layout *layout, uint64_t at, size_t left);

#endif
