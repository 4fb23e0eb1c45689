#include "engine/rows.h"

#include "engine/scales.h"

typedef struct reading {
    qd_input input;
    uint64_t first_tile, first, end; /* the last two count values */
    float *values;
} reading;

static bool read_tile(void *context, size_t index, const qd_workspace *workspace, qd_error *error) {
    const reading *r = context;
    qd_tile tile;
    if (!qd_tile_open(&tile, &r->input, r->first_tile + index, workspace, error))
        return false;
    for (uint64_t i = 0; i < tile.strip_count; i++) {
        qd_strip strip;
        qd_tile_place(&tile, i, &strip);
        uint64_t from = QD_MAX(strip.first, r->first),
                 to = QD_MIN(strip.first + strip.count, r->end);
        if (from >= to)
            continue;
        /* The rest of the strip may be another expert's, which is not yet written. */
        const float *values = qd_tile_values(&tile, &strip) + (from - strip.first);
        if (!qd_values[r->input.engine->isa]->all_finite(values, to - from))
            return qd_fail(error, QD_NONFINITE_VALUE,
                           "row %" PRIu64 " or one soon after it has a NaN or an infinity",
                           strip.region.row);
        memcpy(r->values + (from - r->first), values, (to - from) * sizeof *values);
    }
    return true;
}

bool qd_read_rows(qd_engine *engine, const qd_tensor *tensor, uint64_t first, qd_matrix rows,
                  qd_error *error) {
    const qd_layout *layout = &tensor->layout;
    assert(rows.cols == layout->cols && rows.row_step == rows.cols &&
           first + rows.rows <= layout->rows);
    reading r = {
        .first = first * rows.cols, .end = (first + rows.rows) * rows.cols, .values = rows.data};
    bool has_local_scales = !qd_has_grid(layout) || qd_units_fit_tiles(layout);
    qd_input_init(&r.input, engine, tensor, layout, has_local_scales);
    uint64_t across = qd_ceil_div(layout->cols, r.input.tile_size.cols),
             height = r.input.tile_size.rows;
    r.first_tile = first / height * across;
    qd_grid *grid = &r.input.grid;
    bool ok = (has_local_scales || (qd_grid_init(grid, layout->units, error) &&
                                    qd_read_scales(tensor, 0, layout->units, grid->scales,
                                                   grid->zero_points, error))) &&
              qd_parallel(engine, qd_ceil_div(first + rows.rows, height) * across - r.first_tile,
                          read_tile, &r, error);
    qd_grid_free(grid);
    return ok || qd_blame(error, "tensor", tensor->name);
}
