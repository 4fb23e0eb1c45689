/* What people write as `scheme`. */
#ifndef QD_PLAN_OPTIONS_SCHEME_NAMES_H
#define QD_PLAN_OPTIONS_SCHEME_NAMES_H

#include "plan/options/values.h"

/* Finds the scheme or the mix that `text` means. The error says what to write instead. */
bool qd_parse_scheme(const char *text, bool takes_mixes, qd_named_scheme *found, qd_error *error);

#endif
