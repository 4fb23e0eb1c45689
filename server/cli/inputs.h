/* The files that a command line names. */
#ifndef CLI_INPUTS_H
#define CLI_INPUTS_H

#include "cli/arguments.h"

/* Lets the job reach this URL, with the user's own credentials. */
bool inputs_allow(const char *url, qd_error *error);
/* Opens each path or URL as a reference, adds its files to the order, and names that after the
 * model. */
bool inputs_gather(arguments *given, extent wanted, qd_error *error);
/* Opens the base model, if the input is an adapter that needs one. */
bool inputs_add_base(order *self, extent wanted, qd_error *error);
/* Whether the path leads to one of those files, by whatever name or link. */
bool inputs_hold(const order *self, const char *path);

#endif
