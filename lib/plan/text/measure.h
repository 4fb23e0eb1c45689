/* scheme=auto with text: the stage that measures what each tensor's errors cost. */
#ifndef QD_PLAN_TEXT_MEASURE_H
#define QD_PLAN_TEXT_MEASURE_H

#include "plan/text/session.h"

/* Adds no stage for a model that predicts no tokens. */
void qd_add_measuring(qd_session *session);

#endif
