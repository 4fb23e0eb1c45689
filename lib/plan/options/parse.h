/* From the text of an option to its typed value. qd_options_set() is here too. */
#ifndef QD_PLAN_OPTIONS_PARSE_H
#define QD_PLAN_OPTIONS_PARSE_H

#include "plan/options/options.h"

/* Sets every member of a JSON object. A member that is null is only checked for its name. */
bool qd_options_set_members(qd_options *options, json_t *object, qd_error *error);

#endif
