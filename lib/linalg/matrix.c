#include "linalg/kernels.h"

QD_DECLARE_ISAS(qd_linalg_kernels, qd_linalg_kernels);
static const qd_linalg_kernels *const kernels[] = {QD_EACH_ISA(qd_linalg_kernels)};

enum {
    CACHE_LINE = 64,
    /* Each tile copies its part of b anew, so tiles are as tall as leaves every thread enough. */
    MAX_TILE_ROWS = 1152,
    MIN_TILE_ROWS = 48,
    MIN_TILE_COLS = 64,
    TILES_PER_THREAD = 4,
};

bool qd_matrix_init(qd_matrix *m, size_t rows, size_t cols, qd_error *error) {
    size_t bytes = qd_round_up(rows * cols * sizeof(float), CACHE_LINE) + 4 * CACHE_LINE;
    *m = qd_matrix_of(aligned_alloc(CACHE_LINE, bytes), rows, cols);
    return m->data ? memset(m->data, 0, bytes) != NULL : qd_fail_memory(error);
}

typedef struct tiling {
    qd_cpu cpu;
    qd_precision precision;
    qd_matmul_args whole;
    size_t tile_rows, tile_cols, down;
} tiling;

static bool multiply_tile(void *context, size_t index, size_t thread, qd_error *error) {
    (void)thread, (void)error;
    const tiling *t = context;
    const qd_matmul_args *p = &t->whole;
    size_t row = index % t->down * t->tile_rows, col = index / t->down * t->tile_cols;
    size_t end = QD_MIN(row + t->tile_rows, p->c.rows),
           cols = QD_MIN(t->tile_cols, p->c.cols - col);
    if (p->update == QD_ADD_LOWER)
        row = QD_MAX(row, col);
    if (row < end)
        kernels[t->cpu.isa]->multiply_tile[t->precision](
            &(qd_matmul_args){.update = p->update,
                              .c = qd_submatrix(p->c, row, col, end - row, cols),
                              .a = qd_rows(p->a, row, end - row),
                              .b = qd_cols(p->b, col, cols),
                              .diagonal = (ptrdiff_t)row - (ptrdiff_t)col});
    return true;
}

bool qd_multiply_in(qd_cpu cpu, qd_precision precision, qd_update update, qd_matrix c, qd_matrix a,
                    qd_matrix b, qd_error *error) {
    assert(a.rows == c.rows && b.cols == c.cols && a.cols == b.rows && c.col_step == 1);
    assert(a.cols > 0 || update != QD_SET);
    if (c.rows == 0 || c.cols == 0)
        return true;
    size_t across = qd_ceil_div(c.cols, precision == QD_FLOATS ? QD_TILE_COLS : QD_FIXED_TILE_COLS),
           threads = cpu.runner ? (size_t)cpu.runner->threads : 1;
    size_t down = QD_MAX(qd_ceil_div(c.rows, MAX_TILE_ROWS),
                         threads > 1 ? qd_ceil_div(threads * TILES_PER_THREAD, across) : 1);
    tiling t = {.cpu = cpu,
                .precision = precision,
                .whole = {.update = update, .c = c, .a = a, .b = b},
                .tile_rows = qd_round_up(qd_ceil_div(c.rows, down), MIN_TILE_ROWS),
                .tile_cols = qd_round_up(qd_ceil_div(c.cols, across), MIN_TILE_COLS)};
    t.down = qd_ceil_div(c.rows, t.tile_rows);
    if (cpu.runner)
        return qd_for_each(cpu.runner, t.down * across, multiply_tile, &t, error);
    for (size_t index = 0; index < t.down * across; index++)
        multiply_tile(&t, index, 0, NULL);
    return true;
}
