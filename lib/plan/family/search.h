/* `target_kl`: the smallest result whose measured loss is within it. */
#ifndef QD_PLAN_FAMILY_SEARCH_H
#define QD_PLAN_FAMILY_SEARCH_H

#include "plan/text/session.h"

/* Adds the stages that follow the measuring. */
bool qd_add_search(qd_session *session, qd_error *error);

#endif
