/* A run of 256 terms of b is copied into panels of sixteen columns, which stay in the L2 cache. Six
 * rows of a at a time, in L1, then meet every panel, with their sums in registers. */
#include "linalg/kernels.h"
#include "linalg/update.h"

enum {
    RUN = 256, /* part of the order of summation, and so the same on every set */
    ROWS = 6,
    CHUNK_ROWS =
        12 * ROWS, /* of a, copied at once so that a transposed one is read in whole lines */
    PANELS = PARTS == 1 ? 4 : 1, /* at once: as many as the registers hold sums for */
};

typedef vf panel[RUN];

/* ---- Copying. What is past an edge becomes zero. ---- */

static void pack_rows_of_b(qd_matrix b, panel *panels) {
    size_t whole = b.cols / LANES;
    for (size_t k = 0; k < b.rows; k++) {
        const float *row = qd_at(b, k, 0);
        for (size_t p = 0; p < whole; p++)
            panels[p][k] = vf_load(row + p * LANES);
        if (b.cols % LANES) {
            float rest[LANES] = {0};
            panels[whole][k] =
                vf_load(memcpy(rest, row + whole * LANES, b.cols % LANES * sizeof *row));
        }
    }
}

static void pack_cols_of_b(qd_matrix b, panel *panels) {
    for (size_t col = 0; col < b.cols; col += LANES, panels++) {
        size_t k = 0;
        for (; col + LANES <= b.cols && k + LANES <= b.rows; k += LANES) {
            vi square[LANES];
            QD_UNROLL
            for (size_t lane = 0; lane < LANES; lane++)
                square[lane] = vi_load(qd_at(b, k, col + lane));
            vi_transpose(square);
            QD_UNROLL
            for (size_t i = 0; i < LANES; i++)
                (*panels)[k + i] = vi_as_float(square[i]);
        }
        for (; k < b.rows; k++) {
            float lanes[LANES] = {0};
            for (size_t lane = 0; lane < QD_MIN(LANES, b.cols - col); lane++)
                lanes[lane] = *qd_at(b, k, col + lane);
            (*panels)[k] = vf_load(lanes);
        }
    }
}

/* Each ROWS rows take ROWS * RUN floats: row after row, or, of a transposed a, term after term. */
static void pack_a(qd_matrix a, float *packed) {
    size_t whole = a.rows / ROWS * ROWS;
    if (whole < a.rows)
        memset(packed + whole * RUN, 0, ROWS * RUN * sizeof *packed);
    for (size_t row = 0; a.col_step == 1 && row < a.rows; row++)
        memcpy(packed + row * RUN, qd_at(a, row, 0), a.cols * sizeof *packed);
    for (size_t k = 0; a.col_step != 1 && k < a.cols; k++) {
        const float *column = qd_at(a, 0, k);
        for (size_t row = 0; row < whole; row += ROWS)
            memcpy(packed + row * RUN + k * ROWS, column + row, ROWS * sizeof *packed);
        for (size_t row = whole; row < a.rows; row++)
            packed[whole * RUN + k * ROWS + row - whole] = column[row];
    }
}

/* ---- Six rows times some panels ---- */

QD_INLINE void multiply_panels(size_t width, bool by_terms, const float *a, panel *b, size_t terms,
                               qd_update update, qd_matrix c) {
    vf sums[ROWS * PANELS];
    QD_UNROLL
    for (size_t row = 0; row < ROWS; row++) {
        __builtin_prefetch(c.data + QD_MIN(row, c.rows - 1) * c.row_step, 1);
        QD_UNROLL
        for (size_t p = 0; p < width; p++)
            sums[row * width + p] = vf_zero();
    }
#pragma GCC unroll 4
    for (size_t k = 0; k < terms; k++) {
        QD_UNROLL
        for (size_t row = 0; row < ROWS; row++) {
            vf factor = vf_set(a[by_terms ? k * ROWS + row : row * RUN + k]);
            QD_UNROLL
            for (size_t p = 0; p < width; p++)
                sums[row * width + p] = vf_fma(factor, b[p][k], sums[row * width + p]);
        }
    }
    qd_update_block(update, c, sums, ROWS, width);
}

QD_INLINE void multiply_rows(bool by_terms, const float *a, panel *b, size_t terms,
                             qd_update update, qd_matrix c) {
    size_t col = 0;
    for (; col + PANELS * LANES <= c.cols; col += PANELS * LANES)
        multiply_panels(PANELS, by_terms, a, b + col / LANES, terms, update,
                        qd_cols(c, col, PANELS * LANES));
    for (; col < c.cols; col += LANES)
        multiply_panels(1, by_terms, a, b + col / LANES, terms, update,
                        qd_cols(c, col, QD_MIN(LANES, c.cols - col)));
}

static void multiply_chunk(const qd_matmul_args *p, size_t first, qd_matrix a, panel *panels,
                           qd_update update) {
    _Alignas(64) float packed[CHUNK_ROWS * RUN];
    pack_a(a, packed);
    for (size_t row = 0; row < a.rows; row += ROWS) {
        qd_matrix c = qd_needed_rows(p, first + row, ROWS);
        if (a.col_step == 1)
            multiply_rows(false, packed + row * RUN, panels, a.cols, update, c);
        else
            multiply_rows(true, packed + row * RUN, panels, a.cols, update, c);
    }
}

static void multiply_tile(const qd_matmul_args *p) {
    assert(p->c.cols <= QD_TILE_COLS && p->c.col_step == 1);
    _Alignas(64) panel panels[QD_TILE_COLS / LANES];
    for (size_t k = 0; k < p->a.cols; k += RUN) {
        size_t terms = QD_MIN(RUN, p->a.cols - k);
        (p->b.col_step == 1 ? pack_rows_of_b : pack_cols_of_b)(qd_rows(p->b, k, terms), panels);
        for (size_t row = 0; row < p->c.rows; row += CHUNK_ROWS)
            multiply_chunk(p, row,
                           qd_submatrix(p->a, row, k, QD_MIN(CHUNK_ROWS, p->c.rows - row), terms),
                           panels, k > 0 && p->update == QD_SET ? QD_ADD : p->update);
    }
}

const qd_linalg_kernels ISA(qd_linalg_kernels) = {
    .multiply_tile = {[QD_FLOATS] = multiply_tile, [QD_FIXED_POINT] = ISA(qd_multiply_fixed_tile)}};
