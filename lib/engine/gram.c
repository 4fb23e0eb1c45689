#include "engine/gram.h"

#include "engine/correct.h"
#include "engine/rows.h"

static bool load_sums(qd_engine *engine, const qd_gram_matrix *gram, qd_matrix sums,
                      qd_error *error) {
    if (gram->square && !qd_read_rows(engine, gram->square, 0, sums, error))
        return false;
    for (size_t row = 0; row < sums.rows; row++) {
        float *x = qd_at(sums, row, 0);
        if (!gram->square)
            memcpy(x, gram->triangle + qd_triangle_values(row), (row + 1) * sizeof(float));
        for (size_t col = 0; gram->divisors && col < sums.cols; col++)
            x[col] /= gram->divisors[row] * gram->divisors[col];
    }
    return true;
}

bool qd_run_by_gram(qd_engine *engine, qd_task *task, const qd_sink *sink, qd_error *error) {
    const qd_statistics *s = task->statistics;
    qd_matrix sums;
    qd_hessian hessian = {0};
    bool ok =
        qd_matrix_init(&sums, s->channels, s->channels, error) &&
        load_sums(engine, &s->gram, sums, error) &&
        qd_prepare_hessian(engine, task, sums, s->tokens, &hessian, error) &&
        (s->of == QD_OF_ROW_INPUTS
             ? qd_run_corrected_by_rows(engine, task, &hessian, sink, error)
             : qd_run_corrected(engine, task, &hessian, &(qd_regression_target){0}, sink, error));
    qd_hessian_free(&hessian);
    free(sums.data);
    return ok && qd_advance(engine, qd_task_bytes(task), error);
}
