/* Reading whole rows of any tensor as f32, on all threads. */
#ifndef QD_ENGINE_ROWS_H
#define QD_ENGINE_ROWS_H

#include "engine/tile.h"
#include "linalg/matrix.h"

/* Fills `rows`, which is contiguous and as wide as the tensor, from row `first` on. It fails at a
 * value that is not finite, and names the tensor. */
bool qd_read_rows(qd_engine *engine, const qd_tensor *tensor, uint64_t first, qd_matrix rows,
                  qd_error *error);

static inline qd_cpu qd_cpu_of(const qd_engine *engine) {
    return (qd_cpu){.isa = engine->isa, .runner = &engine->runner};
}

#endif
