/* A plan that writes nothing, and only compares two models. */
#ifndef QD_PLAN_TEXT_EVALUATE_H
#define QD_PLAN_TEXT_EVALUATE_H

#include "plan/text/session.h"

extern const qd_target qd_no_result;

/* Gives a new plan its tensors and its stages. `first` is as in qd_session_source. */
qd_session *qd_add_evaluation(qd_plan *plan, const qd_checkpoint *original,
                              const qd_checkpoint *quantized, const qd_text_job *job,
                              qd_session *first, qd_error *error);

#endif
