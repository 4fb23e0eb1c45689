#ifndef QD_PLAN_REFUSALS_H
#define QD_PLAN_REFUSALS_H

#include "plan/plan.h"

/* Fails at the first of the plan's warnings that is an error under its options: one of
 * QD_ALLOWABLE that `allow` does not name, or with `strict` nearly any. */
bool qd_check_warnings(const qd_plan *plan, qd_error *error);

#endif
