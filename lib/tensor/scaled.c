#include "tensor/scaled.h"

typedef struct view {
    qd_tensor given;
    qd_rescaling scaling;
    const float *factors;
} view;

static void scale_row(const view *v, uint64_t row, float *x, size_t cols) {
    if (v->scaling == QD_MULTIPLY_ROWS) {
        float factor = v->factors[row];
        for (size_t col = 0; col < cols; col++)
            x[col] *= factor;
        return;
    }
    bool divides = v->scaling == QD_DIVIDE_COLUMNS;
    for (size_t col = 0; col < cols; col++)
        x[col] = divides ? x[col] / v->factors[col] : x[col] * v->factors[col];
}

static bool fill(const void *loaded, qd_isa isa, uint64_t first, qd_matrix rows, qd_error *error) {
    const view *v = loaded;
    if (!qd_read_wide(isa, &v->given, first * rows.cols, rows.rows * rows.cols, rows.data, error))
        return false;
    for (size_t row = 0; row < rows.rows; row++)
        scale_row(v, first + row, qd_at(rows, row, 0), rows.cols);
    return true;
}

bool qd_scale_tensor(qd_tensor_cache *cache, qd_rescaling scaling, const float *factors,
                     qd_dtype dtype, qd_tensor *tensor, qd_error *error) {
    static const qd_formula formula = {.fill = fill};
    view v = {*tensor, scaling, factors};
    return qd_computed(cache, &formula, &v, sizeof v, &v.given.layout.shape, dtype, tensor, error);
}
