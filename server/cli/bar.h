/* The progress bar. One thread draws it, while others say what it is to show. */
#ifndef CLI_BAR_H
#define CLI_BAR_H

#include "jobs/job.h"

/* For a `progress`. */
bool bar_show_download(const progress *watch);
/* The job must outlive the drawing. */
void bar_show_job(const job *running);

/* On standard error. */
void bar_draw(void);
void bar_erase(void);

#endif
