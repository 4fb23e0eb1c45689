#include "tensor/scaled.h"

typedef struct view {
    qd_tensor given;
    qd_factors factors;
} view;

static void scale_row(const qd_factors *f, uint64_t row, float *x, size_t cols) {
    const float *values = f->values + row / f->rows * f->count;
    uint64_t rows_left = f->rows - row % f->rows;
    if (!f->of_rows) {
        for (size_t col = 0; col < cols; col++)
            x[col] = f->divide ? x[col] / values[col] : x[col] * values[col];
    } else if (rows_left <= f->count) {
        float value = values[f->count - rows_left], factor = f->divide ? 1 / value : value;
        for (size_t col = 0; col < cols; col++)
            x[col] *= factor;
    }
}

static bool fill(const void *loaded, qd_isa isa, uint64_t first, qd_matrix rows, qd_error *error) {
    const view *v = loaded;
    if (!qd_read_wide(isa, &v->given, first * rows.cols, rows.rows * rows.cols, rows.data, error))
        return false;
    for (size_t row = 0; row < rows.rows; row++)
        scale_row(&v->factors, first + row, qd_at(rows, row, 0), rows.cols);
    return true;
}

bool qd_scale_tensor(qd_shelf *shelf, qd_factors factors, qd_dtype dtype, qd_tensor *tensor,
                     qd_error *error) {
    static const qd_formula formula = {qd_load_nothing, fill};
    view v = {*tensor, factors};
    assert(factors.of_rows ? factors.count <= factors.rows : factors.count == tensor->layout.cols);
    return qd_computed(shelf, &formula, &v, sizeof v, &v.given.layout.shape, dtype, tensor, error);
}
