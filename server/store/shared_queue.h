/* A cluster's queue: the unfinished rows of the job database. A replica that takes one names a
 * claim, and only a write that names the row's latest claim takes effect. A lease merely says when
 * another may take it over; so no clock has a say in who publishes. */
#ifndef STORE_SHARED_QUEUE_H
#define STORE_SHARED_QUEUE_H

#include "store/database.h"

/* Jobs that were running in so many crashes are kept apart. */
enum { SUSPECT_CRASHES = 2 };

typedef enum pick {
    OLDEST,
    OLDEST_TRUSTED, /* that is no suspect */
    OLDEST_SMALL,   /* and no suspect */
    LAPSED,         /* running, past its lease */
    UNWANTED,       /* queued, but cancelled or without its client */
} pick;

/* Claims one such job, if there is one, and shows it. */
bool shared_take(pick which, const char *claim, row_visitor visit, void *context, qd_error *error);
/* The same for this job, if it is queued. */
bool shared_take_job(const char *id, const char *claim, row_visitor visit, void *context,
                     qd_error *error);
/* Marks an unfinished job as cancelled, for whoever holds or takes it to see. */
bool shared_cancel(const char *id, durability promise, qd_error *error);

/* Fails with LEASE_LOST unless the claim is the job's latest. */
bool shared_confirm(const char *id, const char *claim, qd_error *error);
/* `held` is a list of {id, claim, summary}. Renews their leases, and adds to `good` the claims that
 * stand and whose jobs are still wanted. */
bool shared_renew(const json_t *held, text_list *good, qd_error *error);
/* Both take a list of ids. The first shows their rows up to `summary`. */
bool shared_look(const json_t *ids, row_visitor visit, void *context, qd_error *error);
bool shared_still_want(const json_t *ids, qd_error *error);

bool shared_count(size_t *queued, size_t *running, qd_error *error);

#endif
