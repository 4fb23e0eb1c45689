/* The files that a command line names. */
#ifndef CLI_INPUTS_H
#define CLI_INPUTS_H

#include "cli/arguments.h"

/* Opens each path or URL as a reference, and adds its files to the order. */
bool inputs_gather(arguments *given, extent wanted, qd_error *error);
/* Whether the file of this status is one of them. */
bool inputs_hold(const order *self, const struct stat *file);

#endif
