/* A hidden folder for downloads and the unfinished result. A thread watches over it, drawing the
 * progress bar; at a signal to stop, that thread removes the folder and ends the process. */
#ifndef CLI_SCRATCH_H
#define CLI_SCRATCH_H

#include "base/common.h"

/* Makes it in `parent`, or in TMPDIR if that is NULL, and has spools go there. Call it before any
 * other thread starts. */
bool scratch_start(const char *parent, bool shows_bar, qd_error *error);
/* Open until scratch_stop(). */
int scratch_fd(void);
const char *scratch_path(void);
/* Gives a file or folder in it another path, all at once. */
bool scratch_move_out(const char *name, const char *path, qd_error *error);
/* Removes the `earlier` paths, and gives each of `names` its path: all of that or nothing, whatever
 * fails and whenever a signal comes. The first of `earlier` goes first and the first of `names`
 * comes last, so that not even a crash leaves a first file beside others that are not its own. */
bool scratch_exchange(const text_list *earlier, const text_list *names, const text_list *paths,
                      qd_error *error);
/* Removes it. It need not have been started. */
void scratch_stop(void);

#endif
