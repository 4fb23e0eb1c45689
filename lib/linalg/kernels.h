/* The part of a matrix product that is compiled for each instruction set. */
#ifndef QD_LINALG_KERNELS_H
#define QD_LINALG_KERNELS_H

#include "linalg/matrix.h"

/* With 256 terms, that much of b fits the L2 cache. */
enum { QD_TILE_COLS = 256, QD_FIXED_TILE_COLS = 576 };

typedef struct qd_matmul_args {
    qd_update update;
    qd_matrix c, a, b;
    ptrdiff_t diagonal; /* QD_ADD_LOWER needs column j of row i only if j <= i + diagonal */
} qd_matmul_args;

typedef struct qd_linalg_kernels {
    /* c has at most the columns of that precision's tile. */
    void (*multiply_tile[QD_PRECISIONS])(const qd_matmul_args *product);
} qd_linalg_kernels;

#endif
