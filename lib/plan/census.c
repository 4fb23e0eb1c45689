#include "plan/census.h"

#include "engine/tile.h"

static void note(qd_census *census, size_t index) {
    const qd_tensor *tensor = qd_census_tensor(census, index);
    if (tensor->layout.shape.rank < 2)
        return;
    qd_usage usage = qd_usage_of(census->model, tensor);
    usage.layer = QD_MIN(usage.layer, QD_CENSUS_LAYERS - 1);
    census->of[index] = usage;
    census->counts[usage.role]++;
    census->rows[usage.role] = tensor->layout.rows;
    if (qd_is_layer_matrix(usage.role))
        census->layers = QD_MAX(census->layers, usage.layer + 1);
    if (usage.role == QD_VALUE || usage.role == QD_FUSED_VALUE)
        census->values_before[usage.layer + 1] = 1;
    if (usage.role == QD_FUSED_VALUE)
        census->fused_cols = tensor->layout.cols;
    if (usage.role == QD_DOWN && tensor->layout.shape.rank == 3)
        census->experts = tensor->layout.shape.dims[0];
}

qd_census *qd_census_new(const qd_model *model, const qd_placed *placed, qd_error *error) {
    size_t count = model->checkpoint->tensors.count;
    qd_census *census = qd_allocate(1, sizeof *census, error);
    if (!census || !(census->of = qd_allocate(count, sizeof *census->of, error))) {
        free(census);
        return NULL;
    }
    census->model = model;
    census->placed = placed;
    for (size_t i = 0; i < count; i++)
        note(census, i);
    for (size_t layer = 0; layer < QD_CENSUS_LAYERS; layer++)
        census->values_before[layer + 1] += census->values_before[layer];
    for (size_t i = 0; !census->counts[QD_OUTPUT] && i < count; i++)
        if (census->of[i].role == QD_EMBEDDING)
            census->of[i].role = QD_OUTPUT;
    return census;
}

void qd_census_free(qd_census *census) {
    if (census)
        free(census->of);
    free(census);
}

/* NULL unless it is plain floats, one for each column. */
static const qd_tensor *usable_norm(const qd_census *census, size_t index, bool is_bias) {
    const qd_tensor *norm = qd_norm_before(census->model, census->of[index], is_bias);
    uint64_t cols = qd_census_tensor(census, index)->layout.cols;
    return norm && norm->layout.numel == cols && cols <= QD_TILE_VALUES &&
                   !qd_is_quantized(&norm->layout) &&
                   qd_dtypes[norm->layout.code_dtype].kind == QD_FLOAT
               ? norm
               : NULL;
}

bool qd_input_squares(const qd_census *census, size_t index, float **squares, qd_error *error) {
    const qd_tensor *vectors[] = {usable_norm(census, index, false),
                                  usable_norm(census, index, true)};
    *squares = NULL;
    if (!vectors[0])
        return true;
    uint64_t cols = vectors[0]->layout.numel;
    float *values = qd_allocate(cols + QD_SLACK, sizeof *values, error);
    bool ok = values && (*squares = qd_allocate(cols, sizeof **squares, error));
    for (size_t i = 0; ok && i < QD_COUNT(vectors) && vectors[i]; i++) {
        ok = qd_read_finite(vectors[i], 0, cols, values, error);
        for (size_t col = 0; ok && col < cols; col++)
            (*squares)[col] += fminf(values[col] * values[col], FLT_MAX / 2);
    }
    free(values);
    return ok;
}
