/* The options that the server reads itself, beside the library's. */
#ifndef JOBS_OPTIONS_H
#define JOBS_OPTIONS_H

#include "base/common.h"

typedef struct own_option {
    qd_extra_option parsed;
    const char *value_name, *help; /* the first is empty for a switch */
    const char *label;             /* of the page's field; NULL for none */
    bool in_commands;              /* the commands have it too */
} own_option;

enum { MAX_JOB_OPTIONS = 32 };
/* Both end with a NULL name. */
extern const own_option job_options[];
const qd_extra_option *job_extras(void);

/* The list of qd_option_table_json(), and then these in the same form. */
json_t *describe_options(unsigned operation, bool for_command, qd_error *error);

#endif
