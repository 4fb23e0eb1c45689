/* A cluster's queue: the unfinished rows of the job database. A replica that takes one names a
 * claim, and only a write that names the row's latest claim takes effect. A lease merely says when
 * another may take it over; so no clock has a say in who publishes. */
#ifndef DATABASE_SHARED_QUEUE_H
#define DATABASE_SHARED_QUEUE_H

#include "database/database.h"

/* Jobs that were running in so many crashes are kept apart. */
enum { SUSPECT_CRASHES = 2 };

typedef enum pick {
    NEXT_IN_TURN,
    SHORTEST, /* of the owner whose turn it is */
    LAPSED,   /* running, past its lease */
    UNWANTED, /* queued, but cancelled or without its client */
    UNHEARD,  /* running, under one of the claims that are `unheard` */
} pick;

/* What the first two picks may take. The owner with the fewest running jobs comes first, and of
 * equals the next one after `latest_owner`. */
typedef struct wish {
    char latest_owner[ID_LENGTH + 1];
    bool takes_suspects;
    uint64_t max_memory;
    const char *busy_owners; /* a JSON list of those whose jobs may not download now */
    moment max_cost;         /* for SHORTEST */
    bool takes_unknown;      /* likewise: a job that downloads, and whose cost is not known */
    const char *unheard;     /* claims, one after another; or NULL */
} wish;

/* database_put_job() in a cluster. */
bool shared_put(const job_row *row, durability promise, qd_error *error);
/* Claims one such job, if there is one, and shows it. */
bool shared_take(pick which, const wish *wanted, const char *claim, row_visitor visit,
                 void *context, qd_error *error);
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
