/* What is recorded of each request: its id, its line in the log, and its counts. */
#ifndef HTTP_JOURNAL_H
#define HTTP_JOURNAL_H

#include "base/metrics.h"
#include "http/routes/routes.h"

/* Gives the request its id: the client's X-Request-Id, if that is fit for a log. */
void journal_begin(request *self, const char *method, const char *path);
/* `whole` says that all of the reply was sent. */
void journal_end(const request *self, bool whole);

enum { STATUSES = 600 };
typedef struct route_counts {
    const route *_Atomic route; /* NULL until it is first used */
    counter replies[STATUSES];
    histogram durations;
} route_counts;
/* As route_at() numbers them. The last is for requests that have no route. */
extern route_counts request_counts[MAX_ROUTES];

#endif
