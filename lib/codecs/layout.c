#include "codecs/layout.h"

const char *const qd_granularity_names[] = {"tensor", "channel", "group", "block", NULL};
const char *const qd_method_names[] = {"minmax", "percentile", "sigma",
                                       "mse",    "entropy",    "moving_average"};
const char *const qd_storage_names[] = {"dense", "sparse", "auto"};

const qd_input_format qd_input_formats[] = {
    [QD_INT8_INPUTS] = {.scheme = "int8"},
    [QD_FP8_INPUTS] = {.scheme = "fp8_e4m3"},
    [QD_FP8_GROUP_INPUTS] = {.scheme = "fp8_e4m3", .group_size = 128},
    [QD_FP8_STATIC_INPUTS] = {.scheme = "fp8_e4m3", .is_static = true},
    [QD_NVFP4_INPUTS] = {.scheme = "fp4_e2m1",
                         .group_size = 16,
                         .scale_dtype = QD_F8_E4M3,
                         .is_static = true},
    [QD_MXFP4_INPUTS] = {.scheme = "fp4_e2m1", .group_size = 32, .scale_dtype = QD_F8_E8M0},
};

qd_recipe qd_recipe_for(const qd_scheme *scheme) {
    return (qd_recipe){.scheme = scheme,
                       .symmetric = !scheme->asymmetric,
                       .granularity = scheme->granularity,
                       .group_size = scheme->group_size,
                       .method = scheme->methods == 1u << QD_MSE ? QD_MSE : QD_MINMAX,
                       .percentile = 99.99,
                       .sigma = 3,
                       .threshold = 0.5f};
}

static uint64_t bytes_of(const qd_layout *layout, uint64_t values) {
    return qd_ceil_div(
        qd_ceil_div(values, layout->recipe.scheme->block_values) * layout->block_bits, 8);
}

static bool place_channels(qd_layout *layout, qd_error *error) {
    int rank = layout->shape.rank, axis = layout->recipe.axis;
    if (axis < -rank || axis >= rank)
        return qd_fail(error, QD_DIMENSION_MISMATCH,
                       "there is no axis %d in a tensor of %d dimensions", axis, rank);
    layout->recipe.axis = axis < 0 ? axis + rank : axis;
    layout->units = layout->shape.dims[layout->recipe.axis];
    if (layout->units != 1)
        layout->run = qd_shape_product(&layout->shape, layout->recipe.axis + 1, rank);
    return true;
}

static void place_groups(qd_layout *layout, uint64_t row_values) {
    layout->run = QD_MIN(layout->recipe.group_size, row_values);
    layout->row_units = qd_ceil_div(row_values, layout->recipe.group_size);
    layout->units =
        qd_ceil_div(layout->rows, QD_MAX(layout->recipe.group_rows, 1)) * layout->row_units;
}

bool qd_layout_init(qd_layout *layout, const qd_recipe *recipe, const qd_shape *shape,
                    qd_dtype dtype, qd_error *error) {
    const qd_scheme *scheme = recipe->scheme;
    bool plain = scheme == qd_keep;
    *layout = (qd_layout){
        .recipe = *recipe,
        .shape = *shape,
        .dtype = dtype,
        .code_dtype = plain ? dtype : scheme->code_dtype,
        .block_bits = plain ? 8 * (unsigned)qd_dtypes[dtype].bytes : scheme->block_bits,
        .numel = qd_shape_numel(shape),
        .rows = qd_shape_product(shape, 0, shape->rank - 1),
        .cols = shape->rank ? shape->dims[shape->rank - 1] : 1,
    };
    layout->row_bytes = bytes_of(layout, layout->cols);
    if (!qd_is_quantized(layout))
        return true;
    if (layout->numel == 0)
        return qd_fail(error, QD_EMPTY_INPUT, "it has no values to quantize");
    layout->units = 1;
    layout->run = layout->numel;
    if (recipe->granularity == QD_PER_CHANNEL && shape->rank < 2 && !recipe->granularity_chosen)
        layout->recipe.granularity = QD_PER_TENSOR;
    else if (recipe->granularity == QD_PER_CHANNEL)
        return place_channels(layout, error);
    else if (recipe->granularity != QD_PER_TENSOR)
        place_groups(layout, qd_has_grid(layout) ? layout->cols
                                                 : qd_round_up(layout->cols, scheme->block_values));
    return true;
}

qd_layout qd_layout_plain(const qd_shape *shape, qd_dtype dtype) {
    qd_layout layout;
    qd_recipe recipe = qd_recipe_for(qd_keep);
    qd_error impossible;
    qd_layout_init(&layout, &recipe, shape, dtype, &impossible);
    return layout;
}

qd_dtype qd_zero_point_dtype(const qd_layout *layout) {
    const qd_scheme *scheme = layout->recipe.scheme;
    if (scheme->code_min < 0)
        return scheme->bits <= 8 ? QD_I8 : QD_I16;
    return scheme->bits <= 8 ? QD_U8 : QD_U16;
}

int32_t qd_symmetric_zero_point(const qd_scheme *scheme) {
    return scheme->code_min < 0 ? 0 : (scheme->code_max + 1) / 2;
}

static qd_entry codes_entry(const qd_layout *layout) {
    const qd_scheme *scheme = layout->recipe.scheme;
    size_t size = qd_dtypes[layout->code_dtype].bytes;
    if (layout->recipe.storage == QD_SPARSE) {
        qd_dtype dtype = layout->cols <= 1u << 15   ? QD_U16
                         : layout->cols <= 1u << 31 ? QD_U32
                                                    : QD_U64;
        return (qd_entry){dtype, {1, {layout->nonzeros}}, 0};
    }
    if (scheme->two_planes)
        return (qd_entry){layout->code_dtype, {3, {2, layout->rows, layout->row_bytes / size}}, 0};
    if (scheme->block_values == 1 && layout->block_bits == 8 * size)
        return (qd_entry){layout->code_dtype, layout->shape, 0};
    return (qd_entry){layout->code_dtype, {2, {layout->rows, layout->row_bytes / size}}, 0};
}

static qd_entry zero_points_entry(const qd_layout *layout, qd_shape grid) {
    if (layout->recipe.packs_row_zero_points)
        return (qd_entry){QD_U8, {2, {layout->rows, qd_row_zero_point_bytes(layout)}}, 0};
    if (!layout->recipe.packs_zero_points)
        return (qd_entry){qd_zero_point_dtype(layout), grid, 0};
    uint64_t words = qd_ceil_div(layout->rows, qd_word_rows(layout));
    return (qd_entry){QD_I32, {2, {words, layout->units / layout->rows}}, 0};
}

static bool has_number(const qd_recipe *recipe, qd_part part) {
    return (part == QD_GLOBAL_SCALE && recipe->scale_dtype == QD_F8_E4M3) ||
           (part == QD_INPUT_SCALE && qd_input_formats[recipe->inputs].is_static) ||
           (part == QD_CACHE_SCALE && recipe->scales_cache);
}

/* A number that scales values has their dtype, and one that scales other scales is f32. */
static qd_dtype number_dtype(const qd_layout *layout, qd_part part) {
    const qd_recipe *recipe = &layout->recipe;
    if (part == QD_GLOBAL_SCALE || (part == QD_INPUT_SCALE && recipe->inputs == QD_NVFP4_INPUTS))
        return QD_F32;
    qd_dtype dtype = recipe->scale_dtype <= QD_BF16 ? recipe->scale_dtype : layout->dtype;
    return dtype <= QD_BF16 ? dtype : QD_F32;
}

bool qd_layout_entry(const qd_layout *layout, qd_part part, qd_entry *entry) {
    const qd_recipe *recipe = &layout->recipe;
    qd_shape grid = recipe->granularity == QD_PER_GROUP
                        ? (qd_shape){2, {layout->units / layout->row_units, layout->row_units}}
                        : (qd_shape){1, {layout->units}};
    entry->bytes = 0;
    if (part == QD_CODES)
        *entry = codes_entry(layout);
    else if (part == QD_SCALES && qd_has_grid(layout))
        *entry = (qd_entry){recipe->scale_dtype, grid, 0};
    else if (part == QD_ZERO_POINTS && qd_has_grid(layout) && !recipe->symmetric)
        *entry = zero_points_entry(layout, grid);
    else if (has_number(recipe, part))
        *entry = (qd_entry){number_dtype(layout, part), {1, {1}}, 0};
    else if (part == QD_ROW_OFFSETS && recipe->storage == QD_SPARSE)
        *entry = (qd_entry){layout->nonzeros >> 32 ? QD_U64 : QD_U32, {1, {layout->rows + 1}}, 0};
    else
        return false;
    entry->bytes = qd_shape_numel(&entry->shape) * qd_dtypes[entry->dtype].bytes;
    return true;
}

uint64_t qd_layout_bytes(const qd_layout *layout) {
    uint64_t bytes = 0;
    qd_entry entry;
    for (qd_part part = 0; part < QD_PART_COUNT; part++)
        if (qd_layout_entry(layout, part, &entry))
            bytes += entry.bytes;
    return bytes;
}

uint64_t qd_codes_offset(const qd_layout *layout, const qd_region *region) {
    return region->row * layout->row_bytes + (region->col ? bytes_of(layout, region->col) : 0);
}

uint64_t qd_codes_bytes(const qd_layout *layout, const qd_region *region) {
    return region->cols == layout->cols ? region->rows * layout->row_bytes
                                        : bytes_of(layout, region->cols);
}

uint64_t qd_padded_values(const qd_layout *layout, const qd_region *region) {
    return region->rows * qd_round_up(region->cols, layout->recipe.scheme->block_values);
}

static uint64_t common_multiple(uint64_t a, uint64_t power_of_two) {
    while (a % power_of_two)
        a *= 2;
    return a;
}

qd_region qd_piece_size(const qd_layout *layout, uint64_t target, bool whole_units) {
    uint64_t block = layout->recipe.scheme->block_values;
    uint64_t run = whole_units && qd_has_grid(layout) ? layout->run : 1;
    uint64_t padded_cols = qd_round_up(layout->cols, block);
    if (run >= layout->cols || padded_cols <= target) {
        uint64_t step = QD_MAX(run / layout->cols, 1);
        uint64_t rows = QD_MAX(target / (padded_cols * step), 1) * step;
        return (qd_region){.rows = QD_MIN(rows, layout->rows), .cols = layout->cols};
    }
    uint64_t step = common_multiple(run, QD_MAX(block, 8)); /* 8 codes end on a byte */
    uint64_t cols = QD_MAX(target / step, 1) * step;
    return (qd_region){.rows = 1, .cols = QD_MIN(cols, layout->cols)};
}

uint64_t qd_piece_count(const qd_region *whole, const qd_region *size) {
    return qd_ceil_div(whole->rows, size->rows) * qd_ceil_div(whole->cols, size->cols);
}

qd_region qd_piece(const qd_region *whole, const qd_region *size, uint64_t index) {
    uint64_t across = qd_ceil_div(whole->cols, size->cols);
    uint64_t row = index / across * size->rows, col = index % across * size->cols;
    return (qd_region){whole->row + row, whole->col + col, QD_MIN(size->rows, whole->rows - row),
                       QD_MIN(size->cols, whole->cols - col)};
}

bool qd_units_contiguous(const qd_layout *layout) {
    return (layout->recipe.granularity != QD_PER_CHANNEL && !layout->recipe.group_rows) ||
           layout->units * layout->run == layout->numel;
}

qd_runs qd_runs_at(const qd_layout *layout, uint64_t at, size_t left) {
    uint64_t run = layout->run, unit, into, room;
    unsigned height = layout->recipe.group_rows;
    if (layout->recipe.granularity == QD_PER_GROUP && (height || layout->cols % run)) {
        uint64_t col = at % layout->cols;
        unit = at / (layout->cols * QD_MAX(height, 1)) * layout->row_units + col / run;
        into = col % run;
        room = layout->cols - col;
    } else {
        unit = at / run % layout->units;
        into = at % run;
        room = (layout->units - unit) * run - into;
    }
    uint64_t length = QD_MIN(run - into, QD_MIN(left, room));
    uint64_t count = into ? length : QD_MIN(length * QD_MAX_RUNS, QD_MIN(left, room));
    return (qd_runs){unit, length, count};
}
