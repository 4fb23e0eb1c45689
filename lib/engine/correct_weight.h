/* Error-correcting rounding of one of a model's matrices, however its tensor holds it. */
#ifndef QD_ENGINE_CORRECT_WEIGHT_H
#define QD_ENGINE_CORRECT_WEIGHT_H

#include "arch/view.h"
#include "engine/correct.h"

/* The matrices of a stack must share no scale. */
bool qd_can_correct_each_matrix(const qd_task *task);

/* `task` is that of the matrix's tensor, and the error is added to its sums. `hessian` is as for
 * qd_prepare_hessian(). A transposed matrix stays near its own values, whatever the aim. */
bool qd_correct_weight(qd_engine *engine, qd_task *task, const qd_weight *matrix, qd_matrix gram,
                       uint64_t tokens, const qd_regression_target *aim, qd_hessian *hessian,
                       const qd_sink *sink, qd_error *error);

#endif
