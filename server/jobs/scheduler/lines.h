/* The jobs that wait, in a line for each owner, and the choice of the next one. The scheduler's
 * lock guards all of it. */
#ifndef JOBS_SCHEDULER_LINES_H
#define JOBS_SCHEDULER_LINES_H

#include "jobs/running.h"

/* The lists of a line. Each is in the order of creation. */
enum {
    COST_CLASSES = 16, /* jobs that can compute, each class four times as long as the one before */
    SUSPECTS = COST_CLASSES, /* the same, but they were running in several crashes */
    TO_DOWNLOAD,
    NEEDS_TICKET, /* to download, and known to need a ticket for that */
    NEEDS_DISK,
    LISTS
};

typedef struct line {
    char owner[ID_LENGTH + 1];
    size_t waiting; /* in its lists, or about to be */
    size_t listed, computing, transferring, tickets;
    uint64_t turn; /* when it was last served */
    struct job_list lists[LISTS];
    LIST_ENTRY(line) among_all, among_listed;
} line;

/* Makes it if need be. NULL for lack of memory. */
line *line_of(const char *owner);
/* Both start from NULL, and end with it. The second leaves out lines with empty lists. */
line *lines_next(const line *after);
line *lines_next_listed(const line *after);

/* The list in which a job waits to compute. */
int line_list_for(const job *self);
void line_join(job *self, int list);
void line_leave(job *self);
/* Puts it behind the other lines. */
void line_served(line *self);

typedef struct job_limits {
    moment time;
    uint64_t memory;
    bool takes_suspects;
} job_limits;

/* The next job to compute, of those within the limits; or NULL. The owner with the fewest jobs
 * computing comes first, and of equals the one that was served longest ago. Among an owner's own
 * jobs, a shorter one passes a longer, until that has waited a hundred times the difference. */
job *lines_choose(job_limits limits);
/* The next job to download, of lines that have fewer than so many transfers and tickets. */
job *lines_choose_download(size_t max_transfers, size_t max_tickets);

#endif
