/* From the options of a request or of one rule to a recipe. */
#ifndef QD_PLAN_OPTIONS_RECIPE_H
#define QD_PLAN_OPTIONS_RECIPE_H

#include "plan/options/values.h"

/* The scheme's defaults, changed by the options that are given. */
qd_recipe qd_recipe_of(const qd_option_values *values);

/* Whether the scheme takes every option that is given. `importance` passes if there may be rules,
 * since one of their schemes may take it. */
bool qd_check_used(const qd_option_values *values, bool may_have_rules, qd_error *error);
/* Whether the options fit together. `calibrated` says that the ranges come from a calibration. */
bool qd_check_together(const qd_option_values *values, bool calibrated, qd_error *error);
/* A preset takes the options of its scheme, but for those that it fixes. */
bool qd_preset_takes(const qd_preset *preset, qd_option_id id);

#endif
