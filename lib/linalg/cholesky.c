/* By blocks of columns, so that nearly all the work is matrix products. The blocks on the diagonal
 * are factored and inverted in f64. */
#include "linalg/cholesky.h"

enum { BLOCK = QD_FACTOR_BLOCK };

bool qd_cholesky_init(qd_cholesky *factor, size_t size, qd_error *error) {
    *factor = (qd_cholesky){0};
    return qd_matrix_init(&factor->lower, size, size, error) &&
           qd_matrix_init(&factor->inverses, size, BLOCK, error);
}

void qd_cholesky_free(qd_cholesky *factor) {
    free(factor->lower.data);
    free(factor->inverses.data);
    *factor = (qd_cholesky){0};
}

static void copy_matrix(qd_matrix to, qd_matrix from) {
    for (size_t row = 0; row < from.rows; row++)
        memcpy(qd_at(to, row, 0), qd_at(from, row, 0), from.cols * sizeof(float));
}

static qd_matrix inverse_at(const qd_cholesky *factor, size_t first) {
    size_t size = QD_MIN(BLOCK, factor->lower.rows - first);
    return qd_submatrix(factor->inverses, first, 0, size, size);
}

/* False if a pivot is not above zero. It leaves zeros above the diagonal of both blocks. */
static bool factor_block(qd_matrix block, qd_matrix inverse) {
    double l[BLOCK][BLOCK] = {{0}}, x[BLOCK][BLOCK] = {{0}};
    for (size_t i = 0; i < block.rows; i++) {
        for (size_t j = 0; j <= i; j++) {
            double rest = *qd_at(block, i, j);
            for (size_t k = 0; k < j; k++)
                rest -= l[i][k] * l[j][k];
            if (i == j && !(rest > FLT_MIN && rest < FLT_MAX))
                return false;
            l[i][j] = i == j ? sqrt(rest) : rest / l[j][j];
        }
        x[i][i] = 1;
        for (size_t k = 0; k < i; k++)
            for (size_t j = 0; j <= k; j++)
                x[i][j] -= l[i][k] * x[k][j];
        for (size_t j = 0; j < block.rows; j++) {
            x[i][j] /= l[i][i];
            *qd_at(block, i, j) = (float)l[i][j];
            *qd_at(inverse, i, j) = (float)x[i][j];
        }
    }
    return true;
}

bool qd_cholesky_factor(qd_cpu cpu, const qd_cholesky *factor, bool *definite, qd_error *error) {
    qd_matrix l = factor->lower, spare;
    bool ok = qd_matrix_init(&spare, l.rows, BLOCK, error);
    *definite = true;
    for (size_t first = 0; ok && *definite && first < l.rows; first += BLOCK) {
        qd_matrix inverse = inverse_at(factor, first);
        size_t size = inverse.rows, height = l.rows - first;
        qd_matrix done = qd_submatrix(l, first, 0, height, first),
                  columns = qd_submatrix(l, first, first, height, size);
        qd_matrix below = qd_rows(columns, size, height - size),
                  copy = qd_submatrix(spare, 0, 0, below.rows, size);
        ok = qd_multiply(cpu, QD_SUBTRACT, columns, done, qd_transposed(qd_rows(done, 0, size)),
                         error);
        *definite = ok && factor_block(qd_rows(columns, 0, size), inverse);
        copy_matrix(copy, below);
        ok = ok &&
             (!*definite || qd_multiply(cpu, QD_SET, below, copy, qd_transposed(inverse), error));
    }
    free(spare.data);
    return ok;
}

/* x = inverse * (x - weights * known), for one block of rows. */
static void solve_block(qd_isa isa, qd_matrix x, qd_matrix inverse, qd_matrix weights,
                        qd_matrix known, qd_matrix spare) {
    qd_matrix copy = qd_submatrix(spare, 0, 0, x.rows, x.cols);
    copy_matrix(copy, x);
    qd_multiply_here(isa, QD_SUBTRACT, copy, weights, known);
    qd_multiply_here(isa, QD_SET, x, inverse, copy);
}

void qd_cholesky_solve(qd_isa isa, const qd_cholesky *factor, qd_matrix x, qd_matrix spare) {
    qd_matrix l = factor->lower;
    assert(x.rows == l.rows && x.col_step == 1);
    for (size_t first = 0; first < l.rows; first += BLOCK) {
        qd_matrix inverse = inverse_at(factor, first);
        solve_block(isa, qd_rows(x, first, inverse.rows), inverse,
                    qd_submatrix(l, first, 0, inverse.rows, first), qd_rows(x, 0, first), spare);
    }
    for (size_t block = qd_ceil_div(l.rows, BLOCK); block-- > 0;) {
        qd_matrix inverse = inverse_at(factor, block * BLOCK);
        size_t first = block * BLOCK, end = first + inverse.rows;
        solve_block(isa, qd_rows(x, first, inverse.rows), qd_transposed(inverse),
                    qd_transposed(qd_submatrix(l, end, first, l.rows - end, inverse.rows)),
                    qd_rows(x, end, l.rows - end), spare);
    }
}
