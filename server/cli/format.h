/* What OUT says of the format, and the endings that it may not have. */
#ifndef CLI_FORMAT_H
#define CLI_FORMAT_H

#include "cli/arguments.h"

bool format_check_ending(const arguments *given, qd_error *error);
/* Without --format, sets the one that OUT's ending names. A folder or a repository has no ending,
 * and gets GGUF for one of ggml's schemes. */
bool format_from_output(arguments *given, qd_error *error);
/* Once the inputs are open: it gets GGUF too for a model or an adapter whose schemes are left to
 * quantd. It must come before the search for an adapter's base, which depends on the format. */
bool format_from_model(arguments *given, qd_error *error);

#endif
