/* A shell makes several words of the glob in `--text *.jsonl`. These are told apart from IN. */
#ifndef CLI_GLOBS_H
#define CLI_GLOBS_H

#include "cli/arguments.h"

/* `following` has, for each kind, the words without a flag that came right after one of its values.
 * This gives each to that kind or to IN, or fails if it could be either. */
bool globs_settle(arguments *given, const text_list following[FILE_KINDS], qd_error *error);

static inline bool takes_globs(file_kind r) { return r == TEXT || r == QUANTIZED; }

#endif
