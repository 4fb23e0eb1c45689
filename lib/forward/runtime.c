#include "forward/runtime.h"

#include "forward/rows.h"

typedef struct rounded_rows {
    qd_runtime_rounding rounding;
    const qd_scheme *scheme;
    qd_matrix values;
} rounded_rows;

static void round_row(const qd_row_kernels *k, const void *context, size_t row) {
    const rounded_rows *r = context;
    k->round_inputs(qd_at(r->values, row, 0), r->values.cols, &qd_input_formats[r->rounding.format],
                    r->scheme, r->rounding.scale);
}

bool qd_round_as_runtime(qd_cpu cpu, qd_runtime_rounding rounding, qd_matrix values,
                         qd_error *error) {
    const char *scheme = qd_input_formats[rounding.format].scheme;
    return !scheme || qd_each_row(cpu, values.rows, round_row,
                                  &(rounded_rows){rounding, qd_scheme_find(scheme), values}, error);
}
