/* Quantizing tensors that are already quantized, in a scheme that quantd can decode. */
#ifndef QD_PLAN_REQUANTIZE_H
#define QD_PLAN_REQUANTIZE_H

#include "plan/planner.h"

/* Decides, once for the plan, whether such tensors are decoded or kept. */
void qd_start_requantizing(qd_planner *p);
/* For one that has a rule: makes its decoded values the input, or leaves it as it is. */
bool qd_decode_input(qd_planner *p, size_t index, qd_error *error);
/* Once all have their layouts. One that would stay in its scheme is copied after all, and each gets
 * its warning. */
bool qd_finish_requantizing(qd_planner *p, qd_error *error);

#endif
