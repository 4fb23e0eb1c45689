/* H = L Lᵀ for a symmetric, positive definite H, and solving with it. */
#ifndef QD_LINALG_CHOLESKY_H
#define QD_LINALG_CHOLESKY_H

#include "linalg/matrix.h"

enum { QD_FACTOR_BLOCK = 64 };

typedef struct qd_cholesky {
    qd_matrix lower;    /* [n, n]; only the diagonal and what is below it mean anything */
    qd_matrix inverses; /* [n, QD_FACTOR_BLOCK]: the inverse of each block on L's diagonal */
} qd_cholesky;

/* The caller then puts H into `lower`. It is to be freed after a failure too. */
bool qd_cholesky_init(qd_cholesky *factor, size_t size, qd_error *error);
void qd_cholesky_free(qd_cholesky *factor);

/* Replaces H by L, unless H turns out not to be clearly `definite`. */
bool qd_cholesky_factor(qd_cpu cpu, const qd_cholesky *factor, bool *definite, qd_error *error);

/* Replaces x [n, any] by H⁻¹ x, on this thread. `spare` is [QD_FACTOR_BLOCK, as many]. */
void qd_cholesky_solve(qd_isa isa, const qd_cholesky *factor, qd_matrix x, qd_matrix spare);

#endif
