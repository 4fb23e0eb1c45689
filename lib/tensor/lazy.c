#include "tensor/lazy.h"

#include <assert.h>

#include "codecs/strip.h"

bool qd_read_floats(const qd_tensor *tensor, uint64_t first, size_t count, float *values,
                    qd_error *error) {
    enum { PIECE = 1024 };
    assert(!qd_is_quantized(&tensor->layout) && first + count <= tensor->layout.numel);
    qd_view view = qd_tensor_view(tensor);
    uint8_t stored[PIECE * sizeof(double)];
    float wide[PIECE];
    for (size_t done = 0; done < count; done += PIECE) {
        size_t length = QD_MIN(PIECE, count - done);
        const uint8_t *data = qd_view_read(&view, first + done, length, stored, error);
        if (!data)
            return false;
        qd_values[QD_SCALAR]->widen(tensor->layout.code_dtype, data, length, wide);
        memcpy((uint8_t *)values + done * sizeof(float), wide, length * sizeof(float));
    }
    return true;
}

/* Makes `tensor` the f32 values of a copy of `source`. */
static bool point_at(qd_arena *arena, qd_source source, const qd_shape *shape, qd_tensor *tensor,
                     qd_error *error) {
    const qd_source *kept = qd_arena_copy(arena, &source, sizeof source, error);
    *tensor = (qd_tensor){.name = tensor->name,
                          .layout = qd_layout_plain(shape, QD_F32),
                          .parts = {{kept, 0}},
                          .source_name = tensor->source_name};
    return kept != NULL;
}

bool qd_lazy_vector(qd_arena *arena, const float *values, size_t count, qd_tensor *tensor,
                    qd_error *error) {
    const float *copy = qd_arena_copy(arena, values, count * sizeof *values, error);
    *tensor = (qd_tensor){0};
    return copy && point_at(arena, qd_source_memory(copy, count * sizeof *values),
                            &(qd_shape){1, {count}}, tensor, error);
}

static bool read_widened(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                         qd_error *error) {
    assert(offset % sizeof(float) == 0 && bytes % sizeof(float) == 0);
    return qd_read_floats(self->context, offset / sizeof(float), bytes / sizeof(float), buffer,
                          error);
}

bool qd_lazy_widen(qd_arena *arena, qd_tensor *tensor, qd_error *error) {
    if (tensor->layout.code_dtype == QD_F32)
        return true;
    qd_tensor *narrow = qd_arena_copy(arena, tensor, sizeof *tensor, error);
    qd_source wide = {
        .size = tensor->layout.numel * sizeof(float), .read = read_widened, .context = narrow};
    return narrow && point_at(arena, wide, &narrow->layout.shape, tensor, error);
}

bool qd_lazy_interleave(qd_arena *arena, qd_tensor *tensor, uint64_t group, qd_error *error) {
    const qd_shape *shape = &tensor->layout.shape;
    assert(!qd_is_quantized(&tensor->layout) && (shape->rank == 1 || shape->rank == 2));
    assert(group > 0 && group % 2 == 0 && shape->dims[0] % group == 0);
    const qd_strides *given = tensor->strides;
    if (given && !qd_shape_equal(&given->shape, shape))
        return qd_fail(error, QD_UNSUPPORTED_MODEL, "its rows are not evenly spaced in its file");
    uint64_t cols = qd_shape_product(shape, 1, shape->rank), half = group / 2;
    uint64_t row_step = given ? given->steps[0] : cols;
    qd_strides strides = {.shape = {4, {shape->dims[0] / group, half, 2, cols}},
                          .steps = {group * row_step, row_step, half * row_step,
                                    given ? given->steps[shape->rank - 1] : 1}};
    tensor->strides = qd_arena_copy(arena, &strides, sizeof strides, error);
    return tensor->strides != NULL;
}
