/* An OUT that is a URL, which becomes the job's destination. */
#ifndef CLI_PUBLISH_H
#define CLI_PUBLISH_H

#include "jobs/order.h"

/* Naming a repository on the command line asks for it to be written, with the user's own token. */
bool publish_to(order *self, const char *url, qd_error *error);
/* How many of the options are set that say where a result goes, and who sees it there. */
size_t publish_count_options(const order *self);

#endif
