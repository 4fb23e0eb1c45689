/* scheme=auto with text: measuring, while the plan is made, what each tensor's errors cost. */
#ifndef QD_PLAN_TEXT_MEASURE_H
#define QD_PLAN_TEXT_MEASURE_H

#include "engine/layers/effects.h"
#include "plan/text/session.h"

/* Gives an effect for each tensor, which the plan owns; or NULL for a model that predicts no
 * tokens. */
bool qd_session_effects(qd_session *session, const qd_runner *runner, const qd_effect **effects,
                        qd_error *error);

#endif
