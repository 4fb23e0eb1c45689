/* The stages that make a result with text. The quantized model must be run before it is finished,
 * and a sink cannot be read, so its tensors are first written to the scratch file:
 *
 *     what a later run could go on from | room for one pass at a time | the states of corrected
 *     rounding | the quantized tensors */
#ifndef QD_PLAN_TEXT_STAGING_H
#define QD_PLAN_TEXT_STAGING_H

#include "plan/text/session.h"

typedef struct qd_staging qd_staging;

/* Adds the stages that follow the choosing. The plan owns what this returns. */
qd_staging *qd_add_staging(qd_session *session, qd_error *error);
/* Call it once every tensor has its layout. */
bool qd_place_staged(qd_staging *staging, qd_error *error);

#endif
