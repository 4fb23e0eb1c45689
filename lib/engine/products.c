#include "engine/products.h"

#include "engine/correct.h"
#include "engine/rows.h"

static bool load_sums(qd_engine *engine, const qd_products *products, qd_matrix sums,
                      qd_error *error) {
    if (products->square && !qd_read_rows(engine, products->square, 0, sums, error))
        return false;
    for (size_t row = 0; row < sums.rows; row++) {
        float *x = qd_at(sums, row, 0);
        if (!products->square)
            memcpy(x, products->triangle + qd_triangle_values(row), (row + 1) * sizeof(float));
        for (size_t col = 0; products->divisors && col < sums.cols; col++)
            x[col] /= products->divisors[row] * products->divisors[col];
    }
    return true;
}

bool qd_run_by_products(qd_engine *engine, qd_task *task, const qd_sink *sink, qd_error *error) {
    const qd_products *products = &task->products;
    qd_matrix sums;
    qd_hessian hessian = {0};
    bool ok =
        qd_matrix_init(&sums, products->size, products->size, error) &&
        load_sums(engine, products, sums, error) &&
        qd_prepare_hessian(engine, task, sums, products->tokens, &hessian, error) &&
        (products->by_rows ? qd_run_corrected_by_rows(engine, task, &hessian, sink, error)
                           : qd_run_corrected(engine, task, &hessian, &(qd_aim){0}, sink, error));
    qd_hessian_free(&hessian);
    free(sums.data);
    return ok && qd_advance(engine, qd_task_bytes(task), error);
}
