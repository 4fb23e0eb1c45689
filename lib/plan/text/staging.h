/* Running a plan to quantize with text. The quantized model must be run before it is finished, and
 * a sink cannot be read, so its tensors are first written to the scratch file:
 *
 *     room for one pass at a time | what a later run could go on from | the quantized tensors */
#ifndef QD_PLAN_TEXT_STAGING_H
#define QD_PLAN_TEXT_STAGING_H

#include "plan/text/session.h"

/* Adds the passes to the plan's cost, and so fails early if they cannot run. */
bool qd_expect_staging(qd_session *session, int threads, qd_error *error);
/* Once every tensor has its layout, makes the passes the plan's run. */
bool qd_stage_plan(qd_session *session, qd_error *error);

#endif
