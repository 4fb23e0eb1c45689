/* Text that came from a file or a user, printed so that it cannot drive a terminal. */
#ifndef CLI_TERMINAL_H
#define CLI_TERMINAL_H

#include "base/common.h"

/* Each byte of what is not a visible character in the user's locale becomes \xNN. Returns the
 * columns that it takes; with a NULL `out`, it only counts them. */
int terminal_print(FILE *out, const char *text);
/* Ends a line on standard error with "detail [code]". */
void terminal_say(const char *code, const char *detail);

#endif
