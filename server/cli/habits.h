/* Command lines as other tools take them, refused with what to write here. */
#ifndef CLI_HABITS_H
#define CLI_HABITS_H

#include "cli/arguments.h"

/* Fails if a word that was read as IN is a scheme or the output. `writes` says that the command
 * needs an OUT. */
bool habits_check_operands(const arguments *given, bool writes, qd_error *error);
/* The clause that follows "there is no command". */
const char *habits_advice_for_command(const char *name);

#endif
