/* Plans whose stages are run within those of another: a family's members and a search's attempts.
 */
#ifndef QD_PLAN_FAMILY_INNER_H
#define QD_PLAN_FAMILY_INNER_H

#include "plan/plan.h"

/* Has `inner` freed with `whole`, and returns it; or NULL, as it does for NULL. */
qd_plan *qd_adopt(qd_plan *whole, qd_plan *inner, qd_error *error);

/* Adds the cost of the plan's stages of these kinds. They take turns in memory and on the disk. */
void qd_add_inner_cost(qd_stage *total, const qd_plan *inner, qd_stage_kind first,
                       qd_stage_kind last, size_t threads);

/* How far the outer stage has got, in operations. */
typedef struct qd_outer_progress {
    double done, all;
} qd_outer_progress;

/* Runs the plan's stages of this kind, and passes over any earlier ones. To choose includes the
 * placing. */
bool qd_run_inner(qd_plan *inner, qd_stage_kind kind, qd_outer_progress *progress,
                  const qd_sink *sink, const qd_runner *runner, qd_error *error);

#endif
