/* How both products put a block of their sums into c. For *.simd.c files. */
#ifndef QD_LINALG_UPDATE_H
#define QD_LINALG_UPDATE_H

#include "linalg/kernels.h"
#include "simd/simd.h"

enum { QD_MAX_BLOCK_VECTORS = 24 };

void ISA(qd_multiply_fixed_tile)(const qd_matmul_args *product);

/* At most `count` rows of c from `first` on, without the columns that they do not need. */
QD_INLINE qd_matrix qd_needed_rows(const qd_matmul_args *p, size_t first, size_t count) {
    qd_matrix c = qd_rows(p->c, first, QD_MIN(count, p->c.rows - first));
    ptrdiff_t needed = (ptrdiff_t)(first + count) + p->diagonal;
    if (p->update == QD_ADD_LOWER)
        c.cols = QD_MIN(c.cols, qd_round_up((size_t)QD_MAX(needed, 0), LANES));
    return c;
}

QD_INLINE vf qd_updated(qd_update update, const float *old, vf sum) {
    return update == QD_SET        ? sum
           : update == QD_SUBTRACT ? vf_sub(vf_load(old), sum)
                                   : vf_add(vf_load(old), sum);
}

static void qd_update_edge(qd_update update, qd_matrix c, const vf *sums, size_t width) {
    for (size_t row = 0; row < c.rows; row++) {
        for (size_t col = 0; col < c.cols; col += LANES) {
            float lanes[LANES] = {0};
            size_t bytes = QD_MIN(LANES, c.cols - col) * sizeof(float);
            memcpy(lanes, qd_at(c, row, col), bytes);
            vf_store(lanes, qd_updated(update, lanes, sums[row * width + col / LANES]));
            memcpy(qd_at(c, row, col), lanes, bytes);
        }
    }
}

/* `sums` is [rows, width] vectors, and c is that large or smaller. */
QD_INLINE void qd_update_block(qd_update update, qd_matrix c, const vf *sums, size_t rows,
                               size_t width) {
    bool is_whole = c.rows == rows && c.cols == width * LANES;
    vf copy[QD_MAX_BLOCK_VECTORS]; /* so that `sums` itself can stay in registers */
    QD_UNROLL
    for (size_t row = 0; row < rows; row++) {
        QD_UNROLL
        for (size_t p = 0; p < width; p++) {
            if (is_whole)
                vf_store(c.data + row * c.row_step + p * LANES,
                         qd_updated(update, c.data + row * c.row_step + p * LANES,
                                    sums[row * width + p]));
            else
                copy[row * width + p] = sums[row * width + p];
        }
    }
    if (!is_whole)
        qd_update_edge(update, c, copy, width);
}

#endif
