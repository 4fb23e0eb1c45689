#include "engine/sparse.h"

#include "engine/engine.h"

enum { WORD_BITS = 32, WORD_BYTES = 4, MAX_ROWS = QD_TILE_VALUES / WORD_BITS };

static size_t item_bytes(const qd_layout *layout, qd_part part) {
    qd_entry entry;
    qd_layout_entry(layout, part, &entry);
    return qd_dtypes[entry.dtype].bytes;
}

static uint32_t word_at(const uint8_t *plane, size_t word) {
    return (uint32_t)qd_load_uint(plane + word * WORD_BYTES, WORD_BYTES);
}

uint64_t qd_sparse_count(const qd_layout *layout, const qd_region *region,
                         uint8_t *const planes[2]) {
    uint64_t count = 0;
    for (size_t word = 0, words = qd_codes_bytes(layout, region) / WORD_BYTES; word < words; word++)
        count += (uint64_t)__builtin_popcount(word_at(planes[0], word) | word_at(planes[1], word));
    return count;
}

bool qd_sparse_write(const qd_placed *tensor, const qd_region *region, uint8_t *const planes[2],
                     uint64_t first, uint8_t *scratch, const qd_sink *sink, qd_error *error) {
    const qd_layout *layout = &tensor->layout;
    size_t size = item_bytes(layout, QD_CODES), offset_size = item_bytes(layout, QD_ROW_OFFSETS);
    assert(region->rows <= MAX_ROWS);
    size_t words = qd_ceil_div(region->cols, WORD_BITS), count = 0;
    uint8_t offsets[8 * (MAX_ROWS + 1)] = {0};
    for (size_t row = 0; row < region->rows; row++) {
        for (size_t word = 0; word < words; word++) {
            uint32_t minus = word_at(planes[1], row * words + word);
            for (uint32_t left = word_at(planes[0], row * words + word) | minus; left;
                 left &= left - 1) {
                unsigned bit = (unsigned)__builtin_ctz(left);
                uint64_t entry = 2 * (region->col + word * WORD_BITS + bit) + (minus >> bit & 1);
                memcpy(scratch + count++ * size, &entry, sizeof entry);
            }
        }
        memcpy(offsets + (row + 1) * offset_size, &(uint64_t){first + count}, offset_size);
    }
    /* A region writes the ends of the rows that it ends, and the first one the zero before them. */
    size_t from = region->row || region->col,
           to = region->col + region->cols == layout->cols ? region->rows + 1 : 1;
    return qd_sink_write(sink, tensor->offsets[QD_CODES] + first * size, scratch, count * size,
                         error) &&
           qd_sink_write(sink, tensor->offsets[QD_ROW_OFFSETS] + (region->row + from) * offset_size,
                         offsets + from * offset_size, (to - from) * offset_size, error);
}

static bool read_items(const qd_tensor *tensor, qd_part part, uint64_t first, size_t count,
                       void *items, qd_error *error) {
    size_t size = item_bytes(&tensor->layout, part);
    return qd_source_read(tensor->parts[part].source, tensor->parts[part].offset + first * size,
                          items, count * size, error);
}

/* Moves `*low` up to the first entry before `high` whose column is at least `col`. */
static bool skip_to_column(const qd_tensor *tensor, uint64_t *low, uint64_t high, uint64_t col,
                           qd_error *error) {
    while (*low < high) {
        uint64_t middle = *low + (high - *low) / 2, entry = 0;
        if (!read_items(tensor, QD_CODES, middle, 1, &entry, error))
            return false;
        if (entry / 2 < col)
            *low = middle + 1;
        else
            high = middle;
    }
    return true;
}

static bool fail_damaged(qd_error *error) {
    return qd_fail(error, QD_MALFORMED_FILE, "its sparse indices are out of range or out of order");
}

/* Where each of the region's rows begins among the entries, and where the last ends. */
static bool find_bounds(const qd_tensor *tensor, const qd_region *region, uint64_t *bounds,
                        uint8_t *scratch, qd_error *error) {
    size_t size = item_bytes(&tensor->layout, QD_ROW_OFFSETS);
    if (!read_items(tensor, QD_ROW_OFFSETS, region->row, region->rows + 1, scratch, error))
        return false;
    for (size_t row = 0; row <= region->rows; row++) {
        bounds[row] = qd_load_uint(scratch + row * size, size);
        if (bounds[row] > tensor->layout.nonzeros || (row && bounds[row] < bounds[row - 1]))
            return fail_damaged(error);
    }
    if (region->cols < tensor->layout.cols) {
        uint64_t row_end = bounds[1], end_col = region->col + region->cols;
        if (!skip_to_column(tensor, &bounds[0], row_end, region->col, error))
            return false;
        bounds[1] = end_col < tensor->layout.cols ? bounds[0] : row_end;
        if (!skip_to_column(tensor, &bounds[1], row_end, end_col, error))
            return false;
    }
    return bounds[region->rows] - bounds[0] <= region->rows * region->cols || fail_damaged(error);
}

bool qd_sparse_read(const qd_tensor *tensor, const qd_region *region, uint8_t *const planes[2],
                    uint8_t *scratch, qd_error *error) {
    assert(region->rows <= MAX_ROWS);
    uint64_t bounds[MAX_ROWS + 1] = {0};
    if (!find_bounds(tensor, region, bounds, scratch, error) ||
        !read_items(tensor, QD_CODES, bounds[0], bounds[region->rows] - bounds[0], scratch, error))
        return false;
    size_t size = item_bytes(&tensor->layout, QD_CODES),
           row_bytes = qd_ceil_div(region->cols, WORD_BITS) * WORD_BYTES;
    memset(planes[0], 0, region->rows * row_bytes);
    memset(planes[1], 0, region->rows * row_bytes);
    for (size_t row = 0; row < region->rows; row++) {
        for (uint64_t i = bounds[row], least = 0; i < bounds[row + 1]; i++) {
            uint64_t entry = qd_load_uint(scratch + (i - bounds[0]) * size, size),
                     col = entry / 2 - region->col;
            if (col < least || col >= region->cols)
                return fail_damaged(error);
            planes[entry % 2][row * row_bytes + col / 8] |= (uint8_t)(1u << col % 8);
            least = col + 1;
        }
    }
    return true;
}
