#ifndef QD_PLAN_REPORT_H
#define QD_PLAN_REPORT_H

#include "plan/plan.h"

qd_stats qd_stats_of(const qd_task *task);

/* The plan whose result this one has. */
static inline const qd_plan *qd_shown(const qd_plan *plan) {
    return plan->chosen ? plan->chosen : plan;
}

#endif
