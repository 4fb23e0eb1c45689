/* A plan's warnings for people to read: one for each kind, with a count and what it cost. */
#ifndef QD_PLAN_WARNING_GROUPS_H
#define QD_PLAN_WARNING_GROUPS_H

#include "plan/plan.h"

/* Remembers the recipe that a tensor was to get before the format changed it. */
bool qd_note_fallback(qd_plan *plan, size_t index, const qd_recipe *asked, qd_error *error);

/* Makes the plan's groups anew from its warnings. */
bool qd_group_warnings(qd_plan *plan, qd_error *error);
void qd_warning_groups_free(qd_list *groups);

#endif
