/* What the options mean together: which tensor gets which recipe. */
#ifndef QD_PLAN_OPTIONS_POLICY_H
#define QD_PLAN_OPTIONS_POLICY_H

#include "plan/options/options.h"

typedef struct qd_rule {
    const char *match; /* NULL for the request's own options, which match all that is left */
    bool excludes, matched, has_axis, has_scales, has_zero_points;
    int min_dims;
    qd_recipe recipe;
    const qd_mix *mix;           /* or NULL */
    const qd_preset *preset;     /* or NULL */
    qd_list scales, zero_points; /* as in qd_option_values */
} qd_rule;

/* A list of qd_rule in the order in which they are tried. It points into the options. */
bool qd_policy_init(qd_list *policy, const qd_options *options, qd_error *error);

static inline const qd_rule *qd_policy_default(const qd_list *policy) {
    return (const qd_rule *)policy->items + policy->count - 1;
}

#endif
