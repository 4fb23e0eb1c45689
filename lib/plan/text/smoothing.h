/* SmoothQuant for a described model: each gain of a norm is divided, and the column of each matrix
 * after it is multiplied. The factors are powers of two, so the model computes just what it did, in
 * its own dtype. Only what follows a norm is smoothed: to do the same between up_proj and down_proj
 * lost more. */
#ifndef QD_PLAN_TEXT_SMOOTHING_H
#define QD_PLAN_TEXT_SMOOTHING_H

#include "plan/text/session.h"

/* Makes the tensors around each matrix with int8 inputs views of themselves, with factors of 1.
 * `channels` lists those places, and the caller frees its items. */
bool qd_plan_smoothing(qd_session *session, qd_list *channels, qd_error *error);

/* Sets the factors, from the peaks in the plan's statistics. */
bool qd_smooth(qd_engine *engine, const qd_plan *plan, const qd_list *channels, qd_error *error);

#endif
