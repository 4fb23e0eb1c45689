/* Tensors whose rows are worked out when they are read, such as a matrix with an adapter merged
 * into it. They are plain tensors to whoever reads them, on any number of threads. */
#ifndef QD_TENSOR_COMPUTED_H
#define QD_TENSOR_COMPUTED_H

#include "core/arena.h"
#include "linalg/matrix.h"
#include "tensor/tensor.h"

typedef struct qd_formula {
    /* Reads what all of a tensor's rows need, into an arena that lasts while they are being read.
     */
    const void *(*load)(const void *context, qd_isa isa, qd_arena *arena, qd_error *error);
    /* Fills `rows`, which is contiguous and has room past its end, from row `first` on. */
    bool (*fill)(const void *loaded, qd_isa isa, uint64_t first, qd_matrix rows, qd_error *error);
    /* What `load` takes. It is NULL if `load` is, and `fill` then gets the context. */
    uint64_t (*loaded_bytes)(const void *context);
    /* Optional. The same values as `fill` for a part of one row, so that a transposed view does not
     * pay for whole rows. */
    bool (*fill_span)(const void *loaded, qd_isa isa, uint64_t row, uint64_t col, qd_matrix span,
                      qd_error *error);
} qd_formula;

/* Keeps what was loaded for the few tensors that were read last, so that memory does not grow with
 * their number, nor with the threads'. It is freed with the arena. Of the tensors in one cache that
 * have a `load`, none may read another. */
typedef struct qd_tensor_cache qd_tensor_cache;
qd_tensor_cache *qd_tensor_cache_new(qd_arena *arena, qd_error *error);
/* Adds the most that its tensors hold together, and the most that a thread takes to read one. */
void qd_tensor_cache_count(const qd_tensor_cache *cache, uint64_t *held_bytes,
                           uint64_t *reading_bytes);

/* Makes `tensor` the formula's values, rounded to `dtype`. It keeps a copy of `context`. */
bool qd_computed(qd_tensor_cache *cache, const qd_formula *formula, const void *context,
                 size_t context_bytes, const qd_shape *shape, qd_dtype dtype, qd_tensor *tensor,
                 qd_error *error);

/* Rounds a plain tensor to a dtype of floats. */
bool qd_cast(qd_tensor_cache *cache, qd_dtype dtype, qd_tensor *tensor, qd_error *error);

/* ---- For formulas ---- */

/* Values of a plain tensor as f32. It may write up to a vector past `count`. */
bool qd_read_wide(qd_isa isa, const qd_tensor *tensor, uint64_t first, size_t count, float *values,
                  qd_error *error);
/* All of them, in the arena. */
float *qd_load_wide(qd_isa isa, const qd_tensor *tensor, qd_arena *arena, qd_error *error);
/* Zeros, with room past the end. */
float *qd_arena_floats(qd_arena *arena, size_t count, qd_error *error);

#endif
