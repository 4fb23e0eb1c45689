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

/* Each run of the result is a run of the first part and then one of the second. */
typedef struct joined {
    qd_tensor parts[2];
    uint64_t runs[2];
} joined;

static bool read_joined(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                        qd_error *error) {
    assert(offset % sizeof(float) == 0 && bytes % sizeof(float) == 0);
    const joined *j = self->context;
    uint64_t first = offset / sizeof(float), both = j->runs[0] + j->runs[1];
    for (size_t done = 0, count = bytes / sizeof(float), length; done < count; done += length) {
        uint64_t run = (first + done) / both, into = (first + done) % both;
        size_t part = into >= j->runs[0];
        into -= part ? j->runs[0] : 0;
        length = QD_MIN(count - done, j->runs[part] - into);
        if (!qd_read_floats(&j->parts[part], run * j->runs[part] + into, length,
                            (float *)buffer + done, error))
            return false;
    }
    return true;
}

bool qd_lazy_join(qd_arena *arena, qd_tensor *tensor, const qd_tensor *more, int axis,
                  qd_error *error) {
    qd_shape shape = tensor->layout.shape;
    uint64_t outer = qd_shape_product(&shape, 0, axis),
             inner = qd_shape_product(&shape, axis + 1, shape.rank);
    assert(axis < shape.rank && outer * inner > 0 && more->layout.numel % (outer * inner) == 0);
    shape.dims[axis] += more->layout.numel / (outer * inner);
    joined both = {.parts = {*tensor, *more},
                   .runs = {tensor->layout.numel / outer, more->layout.numel / outer}};
    qd_source source = {.size = qd_shape_numel(&shape) * sizeof(float),
                        .read = read_joined,
                        .context = qd_arena_copy(arena, &both, sizeof both, error)};
    return source.context && point_at(arena, source, &shape, tensor, error);
}

static bool read_zeros(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                       qd_error *error) {
    (void)self, (void)offset, (void)error;
    memset(buffer, 0, bytes);
    return true;
}

bool qd_lazy_pad(qd_arena *arena, qd_tensor *tensor, int axis, uint64_t size, qd_error *error) {
    qd_shape shape = tensor->layout.shape;
    assert(axis < shape.rank && size >= shape.dims[axis]);
    shape.dims[axis] = size - shape.dims[axis];
    qd_source source = {.size = qd_shape_numel(&shape) * sizeof(float), .read = read_zeros};
    qd_tensor zeros = {0};
    return source.size == 0 || (point_at(arena, source, &shape, &zeros, error) &&
                                qd_lazy_join(arena, tensor, &zeros, axis, error));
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

typedef struct mapped {
    qd_tensor tensor;
    float (*function)(float);
} mapped;

static bool read_mapped(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                        qd_error *error) {
    const mapped *s = self->context;
    if (!qd_read_floats(&s->tensor, offset / sizeof(float), bytes / sizeof(float), buffer, error))
        return false;
    for (uint8_t *at = buffer; at < (uint8_t *)buffer + bytes; at += sizeof(float)) {
        float value = s->function(qd_bits_float((uint32_t)qd_load_uint(at, sizeof value)));
        memcpy(at, &value, sizeof value);
    }
    return true;
}

bool qd_lazy_map(qd_arena *arena, qd_tensor *tensor, float (*function)(float), qd_error *error) {
    mapped *s = qd_arena_copy(arena, &(mapped){*tensor, function}, sizeof *s, error);
    qd_source source = {
        .size = tensor->layout.numel * sizeof(float), .read = read_mapped, .context = s};
    return s && point_at(arena, source, &s->tensor.layout.shape, tensor, error);
}

typedef struct stack {
    const qd_piece_of *pieces;
    uint64_t length; /* of each, in values */
} stack;

static bool read_stacked(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                         qd_error *error) {
    const stack *s = self->context;
    size_t size = qd_tensor_view(s->pieces->tensor).element_bytes;
    assert(offset % size == 0 && bytes % size == 0);
    for (uint64_t at = offset / size, end = at + bytes / size, count; at < end; at += count) {
        const qd_piece_of *piece = &s->pieces[at / s->length];
        qd_view view = qd_tensor_view(piece->tensor);
        uint8_t *to = (uint8_t *)buffer + (at * size - offset);
        count = QD_MIN(end - at, s->length - at % s->length);
        const uint8_t *read = qd_view_read(&view, piece->first + at % s->length, count, to, error);
        if (!read)
            return false;
        if (read != to)
            memcpy(to, read, count * size);
    }
    return true;
}

bool qd_lazy_stack(qd_arena *arena, const qd_piece_of *pieces, size_t count, const qd_shape *shape,
                   qd_tensor *tensor, qd_error *error) {
    *tensor = (qd_tensor){.layout = qd_layout_plain(shape, pieces->tensor->layout.code_dtype)};
    stack s = {qd_arena_copy(arena, pieces, count * sizeof *pieces, error),
               tensor->layout.numel / count};
    qd_source source = {.size = qd_layout_bytes(&tensor->layout),
                        .read = read_stacked,
                        .context = qd_arena_copy(arena, &s, sizeof s, error)};
    tensor->parts[QD_CODES].source = qd_arena_copy(arena, &source, sizeof source, error);
    return s.pieces && source.context && tensor->parts[QD_CODES].source;
}

bool qd_lazy_stride(qd_arena *arena, qd_piece_of piece, const qd_strides *strides,
                    const qd_shape *shape, qd_tensor *tensor, qd_error *error) {
    qd_shape rest = {1, {piece.tensor->layout.numel - piece.first}};
    if (!qd_lazy_stack(arena, &piece, 1, &rest, tensor, error))
        return false;
    tensor->layout = qd_layout_plain(shape, tensor->layout.code_dtype);
    return (tensor->strides = qd_arena_copy(arena, strides, sizeof *strides, error)) != NULL;
}

bool qd_lazy_slice(qd_arena *arena, qd_piece_of piece, const qd_shape *shape, qd_tensor *tensor,
                   qd_error *error) {
    qd_tensor whole = *piece.tensor;
    if (whole.strides)
        return (piece.tensor = qd_arena_copy(arena, &whole, sizeof whole, error)) &&
               qd_lazy_stack(arena, &piece, 1, shape, tensor, error);
    *tensor = whole;
    tensor->parts[QD_CODES].offset +=
        piece.first / whole.layout.recipe.scheme->block_values * whole.layout.block_bits / 8;
    return qd_layout_init(&tensor->layout, &whole.layout.recipe, shape, whole.layout.dtype, error);
}

bool qd_has_swapped_axes(const qd_tensor *tensor) {
    const qd_strides *s = tensor->strides;
    const uint64_t *dims = tensor->layout.shape.dims;
    return s && s->shape.rank == 3 && qd_shape_equal(&s->shape, &tensor->layout.shape) &&
           s->steps[0] == dims[1] * dims[2] && s->steps[1] == 1 && s->steps[2] == dims[1];
}

bool qd_lazy_swap_axes(qd_arena *arena, qd_tensor *tensor, qd_error *error) {
    assert(tensor->layout.shape.rank == 3 && (!tensor->strides || qd_has_swapped_axes(tensor)));
    const uint64_t *dims = tensor->layout.shape.dims;
    qd_strides swapped = {{3, {dims[0], dims[2], dims[1]}}, {dims[1] * dims[2], 1, dims[2]}};
    bool was_swapped = tensor->strides;
    tensor->layout = qd_layout_plain(&swapped.shape, tensor->layout.code_dtype);
    tensor->strides = was_swapped ? NULL : qd_arena_copy(arena, &swapped, sizeof swapped, error);
    return was_swapped || tensor->strides;
}
