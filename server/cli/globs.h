/* A shell makes several words of the glob in `--text *.jsonl`. These are told apart from IN. */
#ifndef CLI_GLOBS_H
#define CLI_GLOBS_H

#include "cli/arguments.h"

/* The paths of one kind that had no flag of their own, but followed another of that kind. */
typedef struct glob_words {
    size_t count;
    size_t last; /* its place among the kind's paths */
} glob_words;

static inline bool takes_globs(file_kind r) { return r == TEXT || r == QUANTIZED; }

/* If there is no IN, takes the last of those words for it, or fails if that could be wrong. */
bool globs_settle(arguments *given, const glob_words words[FILE_KINDS], qd_error *error);

#endif
