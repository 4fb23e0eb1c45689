#include "ops/rows.h"

QD_DECLARE_ISAS(qd_row_kernels, qd_row_kernels);
const qd_row_kernels *const qd_rows_kernels[] = {QD_EACH_ISA(qd_row_kernels)};

enum { ROWS_AT_ONCE = 32 };

typedef struct row_loop {
    const qd_row_kernels *kernels;
    const qd_call *call;
    qd_head_step *step;
} row_loop;

static bool take_rows(void *context, size_t index, size_t thread, qd_error *error) {
    (void)thread, (void)error;
    const row_loop *loop = context;
    qd_array out = loop->call->out;
    for (size_t row = index * ROWS_AT_ONCE; row < QD_MIN((index + 1) * ROWS_AT_ONCE, out.rows);
         row++)
        for (size_t head = 0; head < out.heads; head++)
            loop->step(loop->kernels, loop->call, row, head);
    return true;
}

bool qd_each_head(qd_cpu cpu, const qd_call *call, qd_head_step *step, qd_error *error) {
    row_loop loop = {qd_rows_kernels[cpu.isa], call, step};
    return qd_for_each(cpu.runner, qd_ceil_div(call->out.rows, ROWS_AT_ONCE), take_rows, &loop,
                       error);
}
