#ifndef QD_PLAN_UNQUANTIZED_H
#define QD_PLAN_UNQUANTIZED_H

#include "plan/planner.h"

/* Objects with QD_MOSTLY_UNQUANTIZED if, of the values that the request asked to quantize, over
 * half are copied or only cast. What the request or the format leaves out by design does not count.
 */
bool qd_review_unquantized(qd_plan *plan, qd_error *error);

#endif
