/* The stages that make a result with text. The quantized model must be run before it is finished,
 * and a sink cannot be read, so its tensors are first written to the scratch file:
 *
 *     what a later run could go on from | the quantized tensors | the states of corrected rounding
 *     | room for one pass at a time
 *
 * Where plans share the file, each has the first two parts, and each cohort the last two. */
#ifndef QD_PLAN_TEXT_STAGING_H
#define QD_PLAN_TEXT_STAGING_H

#include "plan/text/session.h"

/* Adds the stages that follow the choosing. */
bool qd_add_staging(qd_session *session, qd_error *error);
/* Call it once every tensor has its layout; in a cohort, for each session in its order. */
bool qd_place_staged(qd_session *session, qd_error *error);

#endif
