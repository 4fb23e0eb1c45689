/* Tensors that are defined in terms of others. Each takes a tensor and changes it into a view whose
 * values are worked out when they are read, so the steps can be chained and no weights are held.
 * What a view needs goes into the arena, which must last as long as the tensor. */
#ifndef QD_TENSOR_LAZY_H
#define QD_TENSOR_LAZY_H

#include "core/arena.h"
#include "tensor/tensor.h"

/* A vector with a copy of these values. */
bool qd_lazy_vector(qd_arena *arena, const float *values, size_t count, qd_tensor *tensor,
                    qd_error *error);

/* Plain values, followed along `axis` by those of `more`, as f32. `more` must have a whole number
 * of values for each index of the axes before. */
bool qd_lazy_join(qd_arena *arena, qd_tensor *tensor, const qd_tensor *more, int axis,
                  qd_error *error);

/* The same with zeros, up to a size of `size`. */
bool qd_lazy_pad(qd_arena *arena, qd_tensor *tensor, int axis, uint64_t size, qd_error *error);

/* Plain numbers of any dtype, as f32. */
bool qd_lazy_widen(qd_arena *arena, qd_tensor *tensor, qd_error *error);

/* In every `group` rows of a plain vector or matrix, row i of the first half is followed by row i
 * of the second: [groups, 2, half, cols] is read as [groups, half, 2, cols]. */
bool qd_lazy_interleave(qd_arena *arena, qd_tensor *tensor, uint64_t group, qd_error *error);

/* Plain numbers as f32, each passed through a function. */
bool qd_lazy_map(qd_arena *arena, qd_tensor *tensor, float (*function)(float), qd_error *error);

/* Values of a plain tensor, from this one on. */
typedef struct qd_piece_of {
    const qd_tensor *tensor;
    uint64_t first;
} qd_piece_of;

/* Makes a tensor of pieces of one dtype and one length, one after another. */
bool qd_lazy_stack(qd_arena *arena, const qd_piece_of *pieces, size_t count, const qd_shape *shape,
                   qd_tensor *tensor, qd_error *error);

/* Makes a tensor of the values at these strides, which count in the row-major order of the piece's
 * tensor and must stay within it. */
bool qd_lazy_stride(qd_arena *arena, qd_piece_of piece, const qd_strides *strides,
                    const qd_shape *shape, qd_tensor *tensor, qd_error *error);

/* Makes a tensor of the piece's first values, which may also be whole rows of blocks. */
bool qd_lazy_slice(qd_arena *arena, qd_piece_of piece, const qd_shape *shape, qd_tensor *tensor,
                   qd_error *error);

/* Transposes each matrix of a plain stack of rank 3, which has no strides but those that this gave
 * it. To do so twice gives the stack as it was. */
bool qd_lazy_swap_axes(qd_arena *arena, qd_tensor *tensor, qd_error *error);
bool qd_has_swapped_axes(const qd_tensor *tensor);

/* Reads values of a plain tensor as f32, outside a run. It writes nothing past `count`. */
bool qd_read_floats(const qd_tensor *tensor, uint64_t first, size_t count, float *values,
                    qd_error *error);

#endif
