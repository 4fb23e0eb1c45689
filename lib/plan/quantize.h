/* Planning to quantize to one result: each tensor goes to its rule's recipe, to a mix, or to auto.
 * These add the stages to a plan that qd_plan_start() has made. */
#ifndef QD_PLAN_QUANTIZE_H
#define QD_PLAN_QUANTIZE_H

#include "plan/text/session.h"

/* Without text. The runner may be NULL. */
bool qd_add_quantizing(qd_plan *plan, const qd_guides *guides, const qd_runner *runner,
                       qd_error *error);

/* With text: the stage that samples, and those from the choosing on. `first` is as in
 * qd_session_source. */
qd_session *qd_add_sampling(qd_plan *plan, const qd_checkpoint *given, const qd_text_job *job,
                            qd_session *first, qd_error *error);
bool qd_add_quantizing_on_text(qd_session *session, qd_error *error);

#endif
