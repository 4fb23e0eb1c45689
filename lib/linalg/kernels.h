/* The part of a matrix product that is compiled for each instruction set. */
#ifndef QD_LINALG_KERNELS_H
#define QD_LINALG_KERNELS_H

#include "linalg/matrix.h"

enum { QD_TILE_COLS = 256 }; /* with 256 terms, that much of b fits the L2 cache */

typedef struct qd_product {
    qd_update update;
    qd_matrix c, a, b;
    ptrdiff_t diagonal; /* QD_ADD_LOWER needs column j of row i only if j <= i + diagonal */
} qd_product;

typedef struct qd_linalg_kernels {
    /* c has at most QD_TILE_COLS columns. */
    void (*multiply_tile)(const qd_product *product);
} qd_linalg_kernels;

#endif
