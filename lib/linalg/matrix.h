/* Matrices of f32, and their product. It is our own because no BLAS promises the same bits on every
 * CPU. Each output is summed in one order: its terms are taken 256 at a time, each such run is
 * summed from its first term with fused multiply-adds, and the runs are added up in turn. */
#ifndef QD_LINALG_MATRIX_H
#define QD_LINALG_MATRIX_H

#include <assert.h>

#include "core/parallel.h"
#include "simd/isa.h"

typedef enum qd_precision {
    QD_FLOATS,
    /* Up to twice as fast. Each operand is first rounded to about 1/7000 of the root mean square of
     * its run. Values past 1e18 give results that are not finite. */
    QD_FIXED_POINT,
    QD_PRECISIONS,
} qd_precision;

/* The instruction set and the threads that work runs on. */
typedef struct qd_cpu {
    qd_isa isa;
    const qd_runner *runner; /* NULL for the calling thread alone, where nothing can fail */
} qd_cpu;

/* A view: it does not own its values. One of the two steps is 1. */
typedef struct qd_matrix {
    float *data;
    size_t rows, cols, row_step, col_step;
} qd_matrix;

static inline qd_matrix qd_matrix_of(float *data, size_t rows, size_t cols) {
    return (qd_matrix){.data = data, .rows = rows, .cols = cols, .row_step = cols, .col_step = 1};
}

static inline float *qd_at(qd_matrix m, size_t row, size_t col) {
    return m.data + row * m.row_step + col * m.col_step;
}

static inline qd_matrix qd_transposed(qd_matrix m) {
    return (qd_matrix){.data = m.data,
                       .rows = m.cols,
                       .cols = m.rows,
                       .row_step = m.col_step,
                       .col_step = m.row_step};
}

static inline qd_matrix qd_submatrix(qd_matrix m, size_t row, size_t col, size_t rows,
                                     size_t cols) {
    assert(row + rows <= m.rows && col + cols <= m.cols);
    return (qd_matrix){.data = qd_at(m, row, col),
                       .rows = rows,
                       .cols = cols,
                       .row_step = m.row_step,
                       .col_step = m.col_step};
}

static inline qd_matrix qd_rows(qd_matrix m, size_t first, size_t count) {
    return qd_submatrix(m, first, 0, count, m.cols);
}
static inline qd_matrix qd_cols(qd_matrix m, size_t first, size_t count) {
    return qd_submatrix(m, 0, first, m.rows, count);
}

/* Zeros, with room for kernels to read a vector past the end. The caller frees `data`. */
bool qd_matrix_init(qd_matrix *m, size_t rows, size_t cols, qd_error *error);

/* What becomes of c. */
typedef enum qd_update {
    QD_SET,
    QD_ADD,
    QD_SUBTRACT,
    QD_ADD_LOWER, /* only on and below the diagonal; what is above may or may not be added to */
} qd_update;

/* Sets or changes c by a * b. The rows of c are contiguous, and it overlaps neither a nor b. */
bool qd_multiply_in(qd_cpu cpu, qd_precision precision, qd_update update, qd_matrix c, qd_matrix a,
                    qd_matrix b, qd_error *error);

static inline bool qd_multiply(qd_cpu cpu, qd_update update, qd_matrix c, qd_matrix a, qd_matrix b,
                               qd_error *error) {
    return qd_multiply_in(cpu, QD_FLOATS, update, c, a, b, error);
}

static inline void qd_multiply_here(qd_isa isa, qd_update update, qd_matrix c, qd_matrix a,
                                    qd_matrix b) {
    qd_multiply((qd_cpu){.isa = isa}, update, c, a, b, NULL);
}

#endif
