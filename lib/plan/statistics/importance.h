/* How much each column's error matters: the mean square of the inputs that it is multiplied by. */
#ifndef QD_PLAN_STATISTICS_IMPORTANCE_H
#define QD_PLAN_STATISTICS_IMPORTANCE_H

#include "engine/run.h"
#include "plan/census.h"

/* A file of llama-imatrix, or a safetensors file of products. */
qd_checkpoint *qd_importance_open(const qd_file *file, qd_error *error);

/* All of XᵀX, if the file's sums or else the calibration have that for the tensor. */
bool qd_products_of(const qd_tensor *tensor, const qd_checkpoint *sums,
                    const qd_calibration *calibration, qd_products *found, qd_error *error);

/* From a file's sums or else a calibration. Leaves `found` empty, with a warning, if they lack the
 * tensor. The caller frees its weights, after a failure too. */
bool qd_importance_of(const qd_tensor *tensor, const qd_checkpoint *sums,
                      const qd_calibration *calibration, qd_importance *found, qd_list *warnings,
                      qd_error *error);

/* A guess from the norm before the tensor, for want of a measurement. May leave `found` empty. */
bool qd_importance_from_norm(const qd_census *census, size_t index, qd_importance *found,
                             qd_error *error);

#endif
