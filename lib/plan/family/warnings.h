#ifndef QD_PLAN_FAMILY_WARNINGS_H
#define QD_PLAN_FAMILY_WARNINGS_H

#include "plan/plan.h"

/* Makes a family's warnings and their groups anew from its members'. What all of them say stands
 * once, and the rest begins with whose it is. */
bool qd_gather_warnings(qd_plan *family, qd_error *error);

#endif
