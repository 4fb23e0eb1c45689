/* What each command does. Each returns its report, which has the fields of a job's JSON. */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "cli/arguments.h"

/* Runs the very job that a server would run. */
json_t *run_job(arguments *given, qd_error *error);
json_t *run_inspect(arguments *given, qd_error *error);

#endif
