#include "engine/weights.h"

bool qd_read_weight(qd_engine *engine, const qd_weight *weight, float *values, qd_error *error) {
    size_t count = weight->rows * weight->cols, cols = weight->tensor->layout.cols;
    float *stored = weight->order.shape.rank ? qd_allocate(count, sizeof *stored, error) : values;
    bool ok = stored && qd_read_rows(engine, weight->tensor, weight->matrix * (count / cols),
                                     qd_matrix_of(stored, count / cols, cols), error);
    if (stored != values) {
        qd_source source = qd_source_memory(stored, count * sizeof *stored);
        qd_view view = {{&source, 0}, sizeof *stored, .strides = &weight->order};
        const void *read = ok ? qd_view_read(&view, 0, count, (uint8_t *)values, error) : NULL;
        if ((ok = read != NULL) && read != values)
            memcpy(values, read, count * sizeof *values);
        free(stored);
    }
    for (size_t i = 0; ok && weight->map && i < count; i++)
        ok = isfinite(values[i] = weight->map(values[i])) ||
             qd_fail(error, QD_NONFINITE_VALUE, "tensor '%.200s': a value of it overflows",
                     weight->tensor->name);
    return ok;
}
