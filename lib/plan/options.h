/* The one table of options. Each is parsed and checked alone as it is set, and kept as JSON in its
 * one spelling. What they mean together is policy.h's matter. */
#ifndef QD_PLAN_OPTIONS_H
#define QD_PLAN_OPTIONS_H

#include "export/target.h"
#include "formats/json/json.h"

struct qd_options {
    qd_operation operation;
    const qd_extra_option *extras;
    json_t *values;
};

/* As if an operation: the option may stand in a rule. */
enum { QD_IN_RULE = 1 << 8 };

typedef struct qd_option qd_option;
struct qd_option {
    const char *name;
    unsigned operations;
    json_t *(*parse)(const qd_option *, const qd_options *, const char *text, qd_error *);
    unsigned uses; /* which schemes take it; 0 for all */
    const char *choices;
    double least, most;
};

/* Ends with a NULL name. */
extern const qd_option qd_option_table[];

/* Among the table's and the extras. The error suggests the nearest name. */
bool qd_option_find(const qd_options *options, const char *name, qd_option *found, qd_error *error);
bool qd_options_set_members(qd_options *options, json_t *object, qd_error *error);

/* The place of a choice's value among the choices, or `fallback` if it is not set. */
int qd_option_choice(const json_t *values, const char *name, int fallback);
const qd_target *qd_option_target(const qd_options *options);

#endif
