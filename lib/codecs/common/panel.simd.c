/* Moves a panel's values, codes and scales between lanes and rows. */
#include "codecs/steps.h"

void ISA(qd_rows_to_lanes)(const void *array, size_t rows, size_t cols, size_t item_bytes,
                           vi *columns) {
    assert(rows <= LANES && cols >= 1);
    assert(item_bytes == 1 || item_bytes == 2 || item_bytes == 4);
    for (size_t col = 0; col < cols; col += LANES) {
        size_t count = QD_MIN(LANES, cols - col);
        vi square[LANES];
        for (size_t row = 0; row < LANES; row++) {
            uint8_t bytes[4 * LANES] = {0};
            if (row < rows)
                memcpy(bytes, (const uint8_t *)array + (row * cols + col) * item_bytes,
                       count * item_bytes);
            square[row] = item_bytes == 1   ? vi_load_u8(bytes)
                          : item_bytes == 2 ? vi_load_u16(bytes)
                                            : vi_load(bytes);
        }
        vi_transpose(square);
        memcpy(columns + col, square, count * sizeof *square);
    }
}

void ISA(qd_lanes_to_rows)(const vi *columns, size_t rows, size_t cols, size_t item_bytes,
                           void *array) {
    assert(rows <= LANES && cols >= 1);
    assert(item_bytes == 1 || item_bytes == 2 || item_bytes == 4);
    for (size_t col = 0; col < cols; col += LANES) {
        size_t count = QD_MIN(LANES, cols - col);
        vi square[LANES];
        for (size_t i = 0; i < LANES; i++)
            square[i] = i < count ? columns[col + i] : vi_set(0);
        vi_transpose(square);
        for (size_t row = 0; row < rows; row++) {
            uint8_t bytes[4 * LANES];
            if (item_bytes == 1)
                vi_store_u8(bytes, square[row]);
            else if (item_bytes == 2)
                vi_store_u16(bytes, square[row]);
            else
                vi_store(bytes, square[row]);
            memcpy((uint8_t *)array + (row * cols + col) * item_bytes, bytes, count * item_bytes);
        }
    }
}

/* Where each row's first scale lies in the strip's arrays. The row's other scales follow it. */
static void find_row_scales(const qd_layout *layout, const qd_strip *strip, size_t starts[LANES]) {
    assert(qd_has_grid(layout) && qd_is_panel(layout, strip));
    for (size_t row = 0; row < strip->region.rows; row++)
        starts[row] =
            qd_runs_at(layout, strip->first + row * layout->cols, 1).unit - strip->first_unit;
}

void ISA(qd_load_grid)(const qd_layout *layout, const qd_strip *strip, qd_group_scale *scales) {
    size_t starts[LANES];
    find_row_scales(layout, strip, starts);
    for (size_t group = 0, groups = qd_row_groups(layout); group < groups; group++) {
        float each_scale[LANES];
        int32_t zero_points[LANES];
        for (size_t lane = 0; lane < LANES; lane++) { /* spare lanes repeat the first row */
            size_t unit = starts[lane < strip->region.rows ? lane : 0] + group;
            each_scale[lane] = strip->scales[unit];
            zero_points[lane] = strip->zero_points[unit];
        }
        scales[group] =
            (qd_group_scale){.scale = vf_load(each_scale), .zero_point = vi_load(zero_points)};
    }
}

void ISA(qd_store_grid)(const qd_layout *layout, const qd_group_scale *scales,
                        const qd_strip *strip) {
    if (!qd_fits_spans(layout))
        return;
    size_t starts[LANES];
    find_row_scales(layout, strip, starts);
    for (size_t group = 0, groups = qd_row_groups(layout); group < groups; group++) {
        float each_scale[LANES];
        int32_t zero_points[LANES];
        vf_store(each_scale, scales[group].scale);
        vi_store(zero_points, scales[group].zero_point);
        for (size_t row = 0; row < strip->region.rows; row++) {
            strip->scales[starts[row] + group] = each_scale[row];
            strip->zero_points[starts[row] + group] = zero_points[row];
        }
    }
}

static size_t flat_code_bytes(const qd_layout *layout) {
    return layout->recipe.scheme->bits > 8 ? 2 : 1;
}

void ISA(qd_pack_integers)(const qd_layout *layout, const qd_panel *panel, const qd_strip *strip) {
    assert(qd_is_panel(layout, strip));
    size_t rows = strip->region.rows, bytes = flat_code_bytes(layout);
    ISA(qd_lanes_to_rows)(panel->codes, rows, layout->cols, bytes, strip->flat_codes);
    ISA(qd_pack_bits)(layout, strip);
    ISA(qd_store_grid)(layout, panel->scales, strip);
}

void ISA(qd_unpack_integers)(const qd_layout *layout, const qd_strip *strip,
                             const qd_panel *panel) {
    assert(qd_is_panel(layout, strip));
    size_t rows = strip->region.rows, bytes = flat_code_bytes(layout);
    ISA(qd_unpack_bits)(layout, strip);
    ISA(qd_rows_to_lanes)(strip->flat_codes, rows, layout->cols, bytes, panel->codes);
    ISA(qd_load_grid)(layout, strip, panel->scales);
}
