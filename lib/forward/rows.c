#include "forward/rows.h"

QD_DECLARE_ISAS(qd_row_kernels, qd_row_kernels);
const qd_row_kernels *const qd_rows_kernels[] = {QD_EACH_ISA(qd_row_kernels)};

enum { ROWS_AT_ONCE = 32 };

typedef struct row_loop {
    const qd_row_kernels *kernels;
    size_t rows;
    qd_row_step *step;
    const void *context;
} row_loop;

static bool take_rows(void *context, size_t index, size_t thread, qd_error *error) {
    (void)thread, (void)error;
    const row_loop *loop = context;
    for (size_t row = index * ROWS_AT_ONCE; row < QD_MIN((index + 1) * ROWS_AT_ONCE, loop->rows);
         row++)
        loop->step(loop->kernels, loop->context, row);
    return true;
}

bool qd_each_row(qd_cpu cpu, size_t rows, qd_row_step *step, const void *context, qd_error *error) {
    row_loop loop = {qd_rows_kernels[cpu.isa], rows, step, context};
    return qd_for_each(cpu.runner, qd_ceil_div(rows, ROWS_AT_ONCE), take_rows, &loop, error);
}
