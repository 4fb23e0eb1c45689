/* A family: several results of one model, or several models to judge, in one plan. Each member is a
 * plan as it would be alone. The family takes them through each kind of stage in turn, so that what
 * the first of them has done of the shared work is there for the rest. */
#ifndef QD_PLAN_FAMILY_FAMILY_H
#define QD_PLAN_FAMILY_FAMILY_H

#include "plan/plan.h"

typedef struct qd_request {
    const qd_checkpoint *checkpoint;
    const qd_text_job *job; /* NULL without text */
    const qd_runner *runner;
    qd_guides guides;
} qd_request;

/* Gives a new plan a member for each scheme of its options, their format, and its stages. */
bool qd_add_family(qd_plan *plan, const qd_request *request, qd_error *error);

#endif
