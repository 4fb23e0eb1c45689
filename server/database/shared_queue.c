/* A claim and a renewal need not reach the disk: a server that forgets one has given the job to
 * nobody, and refuses that claim's writes. What has run out is judged by trusted_time() and not by
 * clock(), since a statement may have waited out a freeze of the server. */
#include "database/shared_queue.h"
#include "database/job_rows.h"
#include "database/notices.h"
#include "database/postgres.h"

/* Another replica may have made a job in the same microsecond. */
static bool insert(job_row row, durability promise, qd_error *error) {
    for (;; row.created++) {
        if (sql_run(
                &(query){"INSERT INTO jobs (" JOB_COLUMNS
                         ", downloads, wanted) VALUES (" JOB_PARAMETERS
                         ", $16, clock() + nullif($17, 0)) ON CONFLICT (id) DO UPDATE"
                         " SET status = $4, summary = $5, result = $7, tensors = $8, bytes = $15",
                         {JOB_VALUES(&row), SQL_NUMBER(row.downloads),
                          SQL_NUMBER(row.awaited && !row.expires ? config.lease : 0)},
                         .promise = promise},
                error))
            return true;
        if (!qd_error_is(error, CONFLICT) || !strstr(error->detail, "jobs_by_creation"))
            return false;
    }
}

bool shared_confirm(const char *id, const char *claim, qd_error *error) {
    int64_t ours = 0;
    return sql_run(&(query){"SELECT count(*) FROM jobs WHERE id = $1 AND holder = $2",
                            {SQL_TEXT(id), SQL_TEXT(claim)},
                            sql_take_number,
                            .context = &ours},
                   error) &&
           (ours || qd_fail(error, LEASE_LOST, "another replica has taken the job over"));
}

/* An ended row keeps its claim, so that a worker that did not hear of its commit may ask again. */
static bool update(const job_row *row, durability promise, qd_error *error) {
    int64_t ours = 0;
    return sql_run(&(query){"UPDATE jobs SET expires = $2, status = $4, summary = $5, request = $6,"
                            " result = $7, tensors = $8, crashes = $10, idempotency = $11,"
                            " fingerprint = $12, cost = $13, memory = $14, bytes = $15,"
                            " downloads = $16,"
                            " holder = CASE WHEN $2 > 0 THEN holder END WHERE id = $3"
                            " AND holder = $17 AND expires = 0 RETURNING 1::bigint",
                            {JOB_VALUES(row), SQL_NUMBER(row->downloads), SQL_TEXT(row->claim)},
                            sql_take_number,
                            &ours,
                            promise},
                   error) &&
           (ours || shared_confirm(row->id, row->claim, error));
}

bool shared_put(const job_row *row, durability promise, qd_error *error) {
    if (!(row->claim ? update(row, promise, error) : insert(*row, promise, error)))
        return false;
    if (!row->expires || row->claim)
        notice_send(row->expires ? JOB_ENDED : JOB_QUEUED, row->id);
    return true;
}

#define TAKEN " RETURNING " JOB_COLUMNS ", (wanted <= $4)::int::bigint"
/* The summary changes with the status, or a listing of running jobs would show queued ones. */
#define TAKE(choice)                                                                               \
    "UPDATE jobs SET status = 'running', holder = $1, lease = clock() + $2,"                       \
    " summary = regexp_replace(summary, '\"queued\"(,[^,]*,\"started_at\":)null',"                 \
    " '\"running\"\\1\"' || $3 || '\"')"                                                           \
    " WHERE id = (" choice ")" TAKEN
#define FIRST(condition) "SELECT id FROM jobs WHERE " condition " LIMIT 1 FOR UPDATE SKIP LOCKED"
/* It leaps through the index from each owner that has queued jobs to the next, and locks a job of
 * the first one that has any to give. */
#define BY_TURNS(condition)                                                                        \
    "WITH RECURSIVE waiters (who) AS (SELECT min(" WAITER ") FROM jobs UNION ALL"                  \
    " SELECT (SELECT min(" WAITER ") FROM jobs WHERE " WAITER " > who) FROM waiters"               \
    " WHERE who IS NOT NULL) SELECT next.id FROM (SELECT who FROM waiters WHERE who IS NOT NULL"   \
    " ORDER BY (SELECT sum(running) FROM usage WHERE owner = who), who <= $6, who) turns,"         \
    " LATERAL (" FIRST(                                                                            \
        WAITER " = who AND crashes < $5 AND memory <= $7"                                          \
               " AND NOT (downloads = 1 AND $8::jsonb ? owner)" condition) ") next LIMIT 1"

bool shared_take(pick which, const wish *wanted, const char *claim, row_visitor visit,
                 void *context, qd_error *error) {
    static const char *const statements[] = {
        [NEXT_IN_TURN] = TAKE(BY_TURNS(" ORDER BY " RANK)),
        [SHORTEST] = TAKE(BY_TURNS(" AND cost BETWEEN $9 AND $10 AND cost + downloads > 0"
                                   " ORDER BY cost, created")),
        [LAPSED] = TAKE(FIRST("status = 'running' AND lease < $4 ORDER BY crashes")),
        [UNWANTED] = TAKE(FIRST("status = 'queued' AND wanted <= $4 ORDER BY wanted")),
        [UNHEARD] = TAKE(FIRST("status = 'running' AND strpos($11, holder) > 0")),
    };
    moment_text started = text_of_moment(now());
    return sql_visit_jobs(
        (query){statements[which],
                .values = {SQL_TEXT(claim), SQL_NUMBER(config.lease), SQL_TEXT(started.text),
                           SQL_NUMBER(trusted_time()),
                           SQL_NUMBER(wanted->takes_suspects ? INT64_MAX : SUSPECT_CRASHES),
                           SQL_TEXT(wanted->latest_owner),
                           SQL_NUMBER((int64_t)MIN(wanted->max_memory, INT64_MAX)),
                           SQL_TEXT(wanted->busy_owners), SQL_NUMBER(!wanted->takes_unknown),
                           SQL_NUMBER(wanted->max_cost),
                           SQL_TEXT(wanted->unheard ? wanted->unheard : "")}},
        visit, context, error);
}

bool shared_cancel(const char *id, durability promise, qd_error *error) {
    if (!sql_run(&(query){"UPDATE jobs SET wanted = 0 WHERE id = $1 AND expires = 0",
                          {SQL_TEXT(id)},
                          .promise = promise},
                 error))
        return false;
    notice_send(JOB_CANCELLED, id);
    return true;
}

bool shared_take_job(const char *id, const char *claim, row_visitor visit, void *context,
                     qd_error *error) {
    return sql_visit_jobs(
        (query){"UPDATE jobs SET status = 'running', holder = $1, lease = clock() + $2"
                " WHERE id = $3 AND holder IS NULL AND expires = 0" TAKEN,
                .values = {SQL_TEXT(claim), SQL_NUMBER(config.lease), SQL_TEXT(id),
                           SQL_NUMBER(trusted_time())}},
        visit, context, error);
}

/* Gives the query the list, the lease and the trusted time. */
static bool run_on_list(query q, const json_t *list, row_visitor visit, qd_error *error) {
    char *text = allocated(json_dumps(list, JSON_COMPACT), error);
    q.values[0] = SQL_TEXT(text);
    q.values[1] = SQL_NUMBER(config.lease);
    q.values[2] = SQL_NUMBER(trusted_time());
    bool ok = text && (visit ? sql_visit_jobs(q, visit, q.context, error) : sql_run(&q, error));
    free(text);
    return ok;
}

bool shared_renew(const json_t *held, text_list *good, qd_error *error) {
    return run_on_list((query){"WITH renewed AS (UPDATE jobs SET lease = clock() + $2,"
                               " summary = coalesce(held.summary, jobs.summary)"
                               " FROM json_to_recordset($1::json)"
                               " held(id text, claim text, summary text)"
                               " WHERE jobs.id = held.id AND holder = claim AND expires = 0"
                               " RETURNING holder, wanted) SELECT holder FROM renewed"
                               " WHERE wanted <= $3 IS NOT TRUE",
                               .on_row = sql_take_text, .context = good},
                       held, NULL, error);
}

#define LISTED "id = ANY (ARRAY(SELECT json_array_elements_text($1::json)))"

bool shared_look(const json_t *ids, row_visitor visit, void *context, qd_error *error) {
    return run_on_list(
        (query){"SELECT created, expires, id, status, summary FROM jobs WHERE " LISTED,
                .context = context},
        ids, visit, error);
}

/* It waits for no lock, and so cannot deadlock with a renewal of the same rows. */
bool shared_still_want(const json_t *ids, qd_error *error) {
    return run_on_list(
        (query){.sql = "UPDATE jobs SET wanted = clock() + $2 WHERE id = ANY (ARRAY(SELECT id"
                       " FROM jobs WHERE " LISTED
                       " AND expires = 0 AND wanted BETWEEN 1 AND clock() + $2 * 7 / 8"
                       " FOR UPDATE SKIP LOCKED))"},
        ids, NULL, error);
}

static bool take_counts(const sql_value *row, void *context, qd_error *error) {
    (void)error;
    size_t **counts = context;
    *counts[0] = (size_t)row[0].number;
    *counts[1] = (size_t)row[1].number;
    return true;
}

bool shared_count(size_t *queued, size_t *running, qd_error *error) {
    return sql_run(&(query){"SELECT queued, running FROM load", .on_row = take_counts,
                            .context = (size_t *[]){queued, running}},
                   error);
}
