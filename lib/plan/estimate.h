#ifndef QD_PLAN_ESTIMATE_H
#define QD_PLAN_ESTIMATE_H

/* The part of a qd_cost's memory that is not a pass's: for the tokenizer, the tokens and the plan.
 */
#define QD_TEXT_HELD_BYTES ((uint64_t)64 << 20)

#endif
