/* A set of options. Each is parsed and checked alone as it is set. What they mean together is in
 * policy.h. */
#ifndef QD_PLAN_OPTIONS_OPTIONS_H
#define QD_PLAN_OPTIONS_OPTIONS_H

#include "core/arena.h"
#include "formats/json/json.h"
#include "plan/options/values.h"

struct qd_options {
    qd_operation operation;
    const qd_extra_option *extras;
    qd_option_values values;
    /* Every option that was set, the extra ones too, in its one spelling. This is for giving the
     * options back to the caller as text, and it holds the strings of `values`. */
    json_t *spelled;
    qd_arena lists; /* the items of the lists in `values` */
    qd_plan_controls controls;
};

#endif
