/* The commands that work without a server. */
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include "base/common.h"

enum { EXIT_USAGE = 2, EXIT_REFUSED = 3, EXIT_LOSS_TOO_HIGH = 4 };

/* Runs the command that argv[1] names, and returns the exit status. */
int cli_run(int argc, char **argv);

#endif
