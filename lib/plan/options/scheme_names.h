/* What people write as `scheme`. */
#ifndef QD_PLAN_OPTIONS_SCHEME_NAMES_H
#define QD_PLAN_OPTIONS_SCHEME_NAMES_H

#include "plan/options/values.h"

/* Finds the scheme or the mix that `text` means. The error says what to write instead. */
bool qd_parse_scheme(const char *text, bool takes_mixes, const char **found, qd_error *error);

/* Fills in `scheme` and `target` from the scheme's name and the other options. Call it whenever one
 * of them has changed; all other code reads only its result. */
void qd_resolve_scheme(qd_option_values *values);

#endif
