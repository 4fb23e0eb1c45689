#include "engine/tile.h"

#include "engine/scales.h"
#include "engine/sparse.h"

/* Observing this many units takes some 300 MB. No model has an axis nearly as long. */
enum { MAX_HELD_UNITS = 1 << 22 };

bool qd_grid_init(qd_grid *grid, uint64_t units, qd_error *error) {
    if (units > MAX_HELD_UNITS)
        return qd_fail(error, QD_TOO_LARGE,
                       "it would have %" PRIu64 " channels, and the limit is %d; use groups", units,
                       MAX_HELD_UNITS);
    grid->scales = qd_allocate(units + QD_SLACK, sizeof(float), error);
    grid->zero_points = qd_allocate(units + QD_SLACK, sizeof(int32_t), error);
    return grid->scales && grid->zero_points;
}

void qd_grid_free(qd_grid *grid) {
    free(grid->scales);
    free(grid->zero_points);
    *grid = (qd_grid){0};
}

bool qd_units_fit_tiles(const qd_layout *layout) {
    qd_region least = qd_piece_size(layout, 1, true);
    return qd_units_contiguous(layout) && qd_padded_values(layout, &least) <= QD_TILE_VALUES;
}

static qd_region whole_of(const qd_layout *layout) {
    return (qd_region){.rows = layout->rows, .cols = layout->cols};
}

uint64_t qd_tile_target(const qd_tensor *tensor) {
    enum { ROWS = 1024, MAX_VALUES = 8 * QD_TILE_VALUES };
    return tensor->is_transposed && tensor->strides
               ? QD_MAX(QD_MIN(ROWS * tensor->layout.cols, MAX_VALUES), QD_TILE_VALUES)
               : QD_TILE_VALUES;
}

void qd_input_init(qd_input *input, qd_engine *engine, const qd_tensor *tensor,
                   const qd_layout *layout, bool whole_units) {
    qd_region whole = whole_of(layout);
    *input = (qd_input){.engine = engine,
                        .tensor = tensor,
                        .layout = layout,
                        .tile_size = qd_piece_size(layout, qd_tile_target(tensor), whole_units),
                        .strip_size = qd_piece_size(
                            layout,
                            layout->recipe.scheme->whole_tiles ? QD_TILE_VALUES : QD_STRIP_VALUES,
                            whole_units)};
    if (layout->recipe.packs_zero_points && whole_units && layout != &tensor->layout)
        input->tile_size = (qd_region){
            .rows = QD_MIN(qd_round_up(input->tile_size.rows, qd_word_rows(layout)), layout->rows),
            .cols = layout->cols};
    input->tile_count = qd_piece_count(&whole, &input->tile_size);
    qd_engine_reserve(engine, qd_padded_values(layout, &input->tile_size));
}

bool qd_read_finite(const qd_tensor *tensor, uint64_t first, size_t count, float *values,
                    qd_error *error) {
    qd_view view = qd_tensor_view(tensor);
    uint8_t *buffer = qd_allocate(count, view.element_bytes, error);
    const uint8_t *stored = buffer ? qd_view_read(&view, first, count, buffer, error) : NULL;
    if (stored)
        qd_values[QD_SCALAR]->widen(tensor->layout.code_dtype, stored, count, values);
    for (size_t i = 0; stored && i < count; i++)
        values[i] = isfinite(values[i]) ? values[i] : 0;
    free(buffer);
    return stored != NULL;
}

static bool open_quantized(qd_tile *tile, qd_error *error) {
    const qd_tensor *tensor = tile->input->tensor;
    const qd_layout *layout = &tensor->layout;
    const qd_workspace *w = tile->workspace;
    size_t bytes = qd_codes_bytes(layout, &tile->region);
    uint8_t *planes[2] = {w->input, w->input + bytes};
    tile->data[0] = planes[0];
    tile->data[1] = planes[1];
    if (qd_has_grid(layout) && !tile->input->grid.scales &&
        !qd_read_scales(tensor, tile->first_unit, tile->unit_count, w->scales, w->zero_points,
                        error))
        return false;
    if (layout->recipe.storage == QD_SPARSE)
        return qd_sparse_read(tensor, &tile->region, planes, w->spare, error);
    uint64_t offset = tensor->parts[QD_CODES].offset + qd_codes_offset(layout, &tile->region);
    for (size_t plane = 0; plane <= layout->recipe.scheme->two_planes; plane++)
        if (!qd_source_read(tensor->parts[QD_CODES].source,
                            offset + plane * layout->rows * layout->row_bytes, planes[plane], bytes,
                            error))
            return false;
    return true;
}

bool qd_tile_open(qd_tile *tile, const qd_input *input, uint64_t index,
                  const qd_workspace *workspace, qd_error *error) {
    const qd_layout *layout = input->layout;
    assert(index < input->tile_count);
    qd_region whole = whole_of(layout);
    *tile = (qd_tile){.input = input,
                      .workspace = workspace,
                      .region = qd_piece(&whole, &input->tile_size, index)};
    tile->strip_count = qd_piece_count(&tile->region, &input->strip_size);
    uint64_t first = qd_region_first(layout, &tile->region),
             count = tile->region.rows * tile->region.cols;
    if (qd_has_grid(layout)) {
        tile->first_unit = qd_runs_at(layout, first, 1).unit;
        tile->unit_count = qd_runs_at(layout, first + count - 1, 1).unit + 1 - tile->first_unit;
    }
    if (qd_is_quantized(&input->tensor->layout))
        return open_quantized(tile, error);
    qd_view view = qd_tensor_view(input->tensor);
    tile->data[0] = qd_view_read(&view, first, count, workspace->input, error);
    return tile->data[0] != NULL;
}

static const float *decode_strip(const qd_tile *tile, qd_strip strip) {
    const qd_input *input = tile->input;
    const qd_layout *layout = input->layout;
    const qd_workspace *w = tile->workspace;
    size_t offset = qd_codes_offset(layout, &strip.region) - qd_codes_offset(layout, &tile->region);
    for (size_t plane = 0; plane < 2; plane++)
        strip.codes[plane] = (uint8_t *)tile->data[plane] + offset;
    strip.scales = input->grid.scales ? input->grid.scales : w->scales;
    strip.zero_points = input->grid.scales ? input->grid.zero_points : w->zero_points;
    strip.first_unit = input->grid.scales ? 0 : tile->first_unit;
    layout->recipe.scheme->codec[input->engine->isa]->decode(layout, &strip, w->values);
    return w->values;
}

static const uint8_t *stored_values(const qd_tile *tile, const qd_strip *strip) {
    size_t size = qd_dtypes[tile->input->tensor->layout.code_dtype].bytes;
    return tile->data[0] +
           (strip->first - qd_region_first(tile->input->layout, &tile->region)) * size;
}

/* A value as it is stored: an f64 may be finite where its f32 is not. */
static double exact_value(const qd_tile *tile, const qd_strip *strip, const float *values,
                          size_t index) {
    double value = values[index];
    if (tile->input->tensor->layout.code_dtype == QD_F64)
        memcpy(&value, stored_values(tile, strip) + index * sizeof value, sizeof value);
    return value;
}

static void replace_nonfinite(const qd_tile *tile, const qd_strip *strip, float *values) {
    for (size_t i = 0; i < strip->count; i++)
        if (!isfinite(values[i]) && !isfinite(exact_value(tile, strip, values, i)))
            values[i] = isnan(values[i]) ? 0
                        : values[i] < 0  ? tile->input->lowest
                                         : tile->input->highest;
}

static void saturate_doubles(const qd_tile *tile, const qd_strip *strip, float *values) {
    for (size_t i = 0; i < strip->count; i++)
        if (isinf(values[i]) && isfinite(exact_value(tile, strip, values, i)))
            values[i] = copysignf(FLT_MAX, values[i]);
}

const uint8_t *qd_tile_place(const qd_tile *tile, uint64_t index, qd_strip *strip) {
    const qd_input *input = tile->input;
    const qd_workspace *w = tile->workspace;
    qd_region region = qd_piece(&tile->region, &input->strip_size, index);
    *strip = (qd_strip){.region = region,
                        .first = qd_region_first(input->layout, &region),
                        .count = region.rows * region.cols,
                        .importance = input->importance,
                        .flat_codes = w->flat_codes,
                        .spread = w->spread,
                        .ahead = (uintptr_t)w->flat_codes};
    if (qd_is_quantized(&input->tensor->layout))
        return NULL;
    const uint8_t *stored = stored_values(tile, strip);
    strip->ahead_step = qd_dtypes[input->tensor->layout.code_dtype].bytes;
    strip->ahead = (uintptr_t)stored + strip->count * strip->ahead_step;
    return stored;
}

const float *qd_tile_values(const qd_tile *tile, const qd_strip *strip) {
    const qd_input *input = tile->input;
    const qd_workspace *w = tile->workspace;
    if (qd_is_quantized(&input->tensor->layout))
        return decode_strip(tile, *strip);
    qd_dtype dtype = input->tensor->layout.code_dtype;
    const qd_source *source = input->tensor->parts[QD_CODES].source;
    const uint8_t *stored = stored_values(tile, strip);
    bool has_slack = tile->data[0] == w->input || strip->ahead + QD_SLACK * sizeof(float) <=
                                                      (uintptr_t)source->memory + source->size;
    if (dtype == QD_F32 && has_slack && (uintptr_t)stored % sizeof(float) == 0 && !input->replaces)
        return (const float *)stored;
    qd_values[input->engine->isa]->widen(dtype, stored, strip->count, w->values);
    if (input->replaces)
        replace_nonfinite(tile, strip, w->values);
    if (dtype == QD_F64 &&
        input->layout->recipe.scheme == qd_keep) /* on the way to a narrower dtype */
        saturate_doubles(tile, strip, w->values);
    return w->values;
}

bool qd_fail_nonfinite(uint64_t index, double value, qd_error *error) {
    return qd_fail(
        error, QD_NONFINITE_VALUE,
        "the value at index %" PRIu64 " is %s; fix it, or quantize with nonfinite=replace", index,
        isnan(value) ? "NaN"
        : value < 0  ? "-Inf"
                     : "Inf");
}

bool qd_tile_fail(const qd_tile *tile, const qd_strip *strip, const float *values, unsigned faults,
                  qd_error *error) {
    if (faults & QD_FAULT_MEMORY)
        return qd_fail_memory(error);
    size_t worst = 0;
    for (size_t i = 1; i < strip->count && isfinite(values[worst]); i++)
        worst = fabsf(values[i]) <= fabsf(values[worst]) ? worst : i;
    double value = exact_value(tile, strip, values, worst);
    uint64_t index = strip->first + worst;
    if (!isfinite(value))
        return qd_fail_nonfinite(index, value, error);
    return qd_fail(error, QD_OUT_OF_RANGE,
                   "the value at index %" PRIu64 ", %g, is too large for %s", index, value,
                   isfinite(values[worst]) ? tile->input->layout->recipe.scheme->name : "f32");
}
