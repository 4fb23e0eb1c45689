/* What a result says of itself: its model's name, and how it was calibrated. */
#ifndef QD_PLAN_PROVENANCE_H
#define QD_PLAN_PROVENANCE_H

#include "plan/plan.h"
#include "plan/text/samples.h"

/* It fills the plan's contents, and so comes before any size is worked out. `samples` is NULL
 * without text. */
void qd_note_provenance(qd_plan *plan, const qd_samples *samples);
/* Once the schemes are chosen: a result that only copies its input keeps the input's record. */
void qd_inherit_provenance(qd_plan *plan);

#endif
